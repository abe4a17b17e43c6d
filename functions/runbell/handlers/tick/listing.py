"""Learning what became of a scope's jobs, in as few backend calls as possible."""

from collections.abc import Iterator

from runbell.core.job.record import Job
from runbell.core.job.remote import Remote, Scope
from runbell.core.model import Instant
from runbell.handlers.jobs.call_budget import CallBudget
from runbell.handlers.services import Services
from runbell.ports import ListCutShort, Unavailable

PAGE = 100
SPARE_PAGES = 3
MANY = 10
"""With more jobs than this missing from the list, a second list is cheaper than asking for each."""


class Listing:
    """What lists showed of one scope. It may be partial, so a job that is absent still needs a look."""

    def __init__(
        self, services: Services, scope: Scope, budget: CallBudget, *, everyones: bool = False
    ) -> None:
        self._backend, self._scope = services.backends[scope.kind], scope
        self._services, self._budget, self._everyones = services, budget, everyones
        self.by_name: dict[str, Remote] = {}
        self.error: Unavailable | None = None
        self.given_up: ListCutShort | None = None
        """Why the backend stopped short of a list's end, if it did."""
        self.complete = False
        # The list gets most of the time, but what it shows must still be acted on.
        started = services.clock()
        self._until = started + (budget.deadline - started) * 0.75
        try:
            self.complete = self._read(self._backend.unfinished(scope, everyones=everyones))
        except Unavailable as error:
            budget.call_failed(error)
            self.error = error
        hung = services.clock() - started >= services.timing.call_timeout / 2
        self.backend_down = self.error if hung else None
        """Set once it is clear that asking about single jobs would fail too."""

    def add_finished(self, jobs: list[Job]) -> None:
        """Finds many ended jobs at once. It gives up when asking for each would be cheaper."""
        live = filter(None, (job.live for job in jobs))
        missing = {a.remote_name: a for a in live if a.remote_name and a.remote_name not in self.by_name}
        if len(missing) <= MANY or not self.complete:
            return
        slack, now = self._services.timing.settle, self._services.clock()
        since = min(attempt.created_at for attempt in missing.values()) - slack
        until = max(attempt.remote_updated_at or now for attempt in missing.values()) + slack
        remotes = self._backend.finished(self._scope, since, until=until, everyones=self._everyones)
        found = 0
        try:
            for count, remote in enumerate(self._paid_for(remotes), 1):
                if missing.pop(remote.name, None) is not None:
                    found += 1
                    remote.body = None
                    self.by_name[remote.name] = remote
                if not missing or count >= (found + SPARE_PAGES) * PAGE:
                    break
        except Unavailable as error:
            self._budget.call_failed(error)

    def finished_since(self, since: Instant) -> tuple[list[Remote], bool]:
        """Everyone's finished jobs, and whether that is all of them. Raises Unavailable."""
        self._cut_short = False
        remotes = list(self._paid_for(self._backend.finished(self._scope, since, everyones=True)))
        return remotes, not self._cut_short

    def _read(self, remotes: Iterator[Remote]) -> bool:
        self._cut_short = False
        for remote in self._paid_for(remotes):
            self.by_name[remote.name] = remote
        return not self._cut_short

    def _paid_for(self, remotes: Iterator[Remote]) -> Iterator[Remote]:
        self._budget.take_call()
        try:
            for count, remote in enumerate(remotes, 1):
                yield remote
                if count % PAGE == 0 and not self._may_turn_page():
                    self._cut_short = True
                    return
        except ListCutShort as error:
            self._cut_short, self.given_up = True, error

    def _may_turn_page(self) -> bool:
        return self._budget.take_call() and self._services.clock() < self._until
