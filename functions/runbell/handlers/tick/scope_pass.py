"""What the steps of one pass over a scope share: its jobs, its lists, its budget and its findings."""

import threading
from collections import Counter
from collections.abc import Callable

from runbell.core.job.record import Job
from runbell.core.job.remote import Scope
from runbell.core.lifecycle.observations import Observation
from runbell.core.model import Instant
from runbell.core.problems import Problem
from runbell.core.text import one_line
from runbell.core.watch import Watch
from runbell.handlers.health.status import Status
from runbell.handlers.jobs.advance import advance
from runbell.handlers.jobs.call_budget import CallBudget
from runbell.handlers.services import Services, report
from runbell.handlers.tick.listing import Listing
from runbell.handlers.tick.open_jobs import OpenJobs
from runbell.ports import Throttled, Unavailable

CALLS = 250
"""A region allows 600 a minute, shared with other kinds, with hints and with the team's own tools."""
WIDTH = 8


class ScopePass:
    def __init__(
        self,
        services: Services,
        scope: Scope,
        status: Status,
        watches: list[Watch],
        deadline: Instant,
        silence_calls: int,
        whole: bool,
    ) -> None:
        self.services, self.scope, self.status, self.watches = services, scope, status, watches
        self.started, self.silence_calls = services.clock(), silence_calls
        self.budget = CallBudget(services.clock, deadline, CALLS)
        self.problems: list[Problem] = []
        self.listings: dict[str, Listing] = {}
        self.jobs = OpenJobs(services, scope, self.problems, whole=whole)
        self.counts = Counter(jobs=len(self.jobs), unreadable=len(self.problems))
        self._lock = threading.Lock()
        self._throttled_since, status.throttled_since = status.throttled_since or {}, None

    def listing(self, location: str | None = None) -> Listing:
        """The unfinished jobs in the scope's own region, or in another. Each is listed once a pass."""
        location = location or self.scope.location
        if location not in self.listings:
            scope, everyones = self.scope._replace(location=location), bool(self.watches or self.jobs.watched)
            self.listings[location] = Listing(self.services, scope, self.budget, everyones=everyones)
        return self.listings[location]

    def advance(self, job: Job, observation: Observation) -> None:
        before = self.jobs.entries[job.id]
        after = self.jobs.entries[job.id] = advance(self.services, before, observation, self.budget)
        if after.job is not before.job:
            self.count("changed")

    def each(self, jobs: list[Job], work: Callable[[Job], bool | None]) -> list[bool | None]:
        """Side by side, while there is time. False stands for a job that did not get all of its turn."""

        def guarded(job: Job) -> bool | None:
            try:
                done = work(job) if self.budget.in_time else False
            except Exception as error:  # One bad record must not stop the others.
                report("job.skipped", error, job=job.id)
                self.problem("job", f"Job {job.id} could not be advanced ({type(error).__name__}).")
                self.count("errors")
                return None
            if done is False:
                self.count("deferred")
            return done

        return self.services.side_by_side(guarded, jobs, WIDTH)

    def take_turns(
        self, name: str, ids: set[str], work: Callable[[Job], bool], most: int | None = None
    ) -> None:
        """Starts with the first job that was left out last time."""
        first = self.status.turns.pop(name, "")
        order = sorted(ids, key=lambda job_id: (job_id < first, job_id))
        jobs = self.jobs.wake(order[:most])
        left_out = [job.id for job, done in zip(jobs, self.each(jobs, work), strict=True) if done is False]
        if left_out := left_out + order[len(order[:most]) :]:
            self.status.turns[name] = left_out[0]

    def problem(self, code: str, message: str) -> None:
        self.problems.append(Problem(code, one_line(message)))

    def logs_failed(self, to_do: str, error: Unavailable, *, read_some: bool) -> None:
        """A rate limit is a problem only once it has let no read through for a while."""
        if isinstance(error, Throttled):
            if read_some:
                return
            since = min(self._throttled_since.get(to_do, self.started), self.started)
            self.status.throttled_since = (self.status.throttled_since or {}) | {to_do: since}
            if self.started - since <= self.services.timing.settle:
                return
        self.problem("logs", f"Cannot {to_do} in {self.scope}: {error}")

    def count(self, key: str, more: int = 1) -> None:
        with self._lock:
            self.counts[key] += more
