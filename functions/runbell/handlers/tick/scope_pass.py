"""One pass over the open jobs of one scope."""

import math
import threading
from collections import Counter
from collections.abc import Callable

from runbell.core.job.record import Job
from runbell.core.job.remote import Scope
from runbell.core.lifecycle import observations as o
from runbell.core.lifecycle.thresholds import quiet_since
from runbell.core.model import Instant
from runbell.core.text import one_line
from runbell.core.watch import Watch
from runbell.handlers.health import status
from runbell.handlers.jobs.actions import extra
from runbell.handlers.jobs.advance import advance, flush
from runbell.handlers.jobs.call_budget import Budget
from runbell.handlers.jobs.metrics import measure
from runbell.handlers.jobs.refresh import Listing, look
from runbell.handlers.jobs.watches import pick_up
from runbell.handlers.services import Services, report
from runbell.handlers.tick.open_jobs import OpenJobs
from runbell.ports import LogSource, Throttled, Unavailable

CALLS = 250
"""A region allows 600 a minute, shared with other kinds, with hints and with the team's own tools."""
WIDTH = 8
MEASURED = 100
"""Jobs whose event files are looked at in one pass, from each share."""
MAX_SILENCE_BATCH = 200
WATCH_MARK_EVERY = 600.0
"""Moving the mark costs a write, and leaving it costs a read for each job that has ended since."""


class ScopePass:
    def __init__(
        self, services: Services, scope: Scope, watches: list[Watch], deadline: Instant, silence_calls: int
    ) -> None:
        self._services, self._scope, self._watches = services, scope, watches
        self._budget = Budget(services.clock, deadline, CALLS)
        self._silence_calls = silence_calls
        self._lock = threading.Lock()
        self._problems: list[str] = []
        self._turns: dict[str, str] = {}
        self._listings: dict[str, Listing] = {}
        self._down: Unavailable | None = None
        self.counts: Counter[str] = Counter()

    def run(self, *, handed_out: bool = False) -> Counter[str]:
        services, key = self._services, status.scope_key(str(self._scope))
        started, before = services.clock(), status.read_status(services, key)
        self._turns = dict(before.turns)
        self._open = OpenJobs(services, self._scope, self._problems)
        self.counts.update(jobs=len(self._open), unreadable=len(self._problems))

        # Endings that are already stored go out first, whatever state the backend is in.
        ended = [job for job in self._open.awake() if job.terminal]
        self._each([job for job in ended if job.outbox], self._flush)
        self._follow()
        self._seek_twins(abroad=False)
        mark = self._discover(before.watched_until, started) if self._watches else None
        self._each([job for job in ended if job.run_to_close], lambda job: self._advance(job, o.Tick()))
        self._check_silence()
        self._read_metrics()
        self._seek_twins(abroad=True)  # Last, since a job often leaves a region because it is down.
        self._problems += [
            f"Jobs in {self._scope} may be seen late, or missed by a watch. {listing.given_up}"
            for listing in self._listings.values()
            if listing.given_up
        ]

        served_at = services.clock() if handed_out else before.served_at
        after = before.model_copy(
            update={"turns": self._turns, "watched_until": mark, "served_at": served_at}
        )
        if self._problems or before.problems or after != before:
            status.write_status(services, key, self._problems, after)
        return self.counts

    def _listing(self, location: str) -> Listing:
        if location not in self._listings:
            scope = self._scope._replace(location=location)
            everyones = bool(self._watches or self._open.watched)
            self._listings[location] = Listing(self._services, scope, self._budget, everyones=everyones)
        return self._listings[location]

    def _follow(self) -> None:
        if not self._open.any_unfinished():
            return
        listing = self._listing(self._scope.location)
        if listing.error:
            self._problems.append(one_line(f"Cannot list jobs in {self._scope}: {listing.error}"))
            report("scope.unlisted", listing.error, scope=str(self._scope))
            self._down = listing.error if listing.hung else None
        self._open.wake_changed(listing.by_name)
        jobs = [job for job in self._open.awake() if not job.terminal]
        listing.add_finished(jobs)
        launched = {job.id for job in jobs if job.live and (job.live.claim or job.live.remote_name)}
        self._take_turns("follow", launched, lambda job: self._look_at(job, listing))

        waiting = [job for job in jobs if job.id not in launched]
        nothing_to_see = o.Unreachable(str(listing.error)) if listing.error else o.Tick()
        # One that was just turned away goes to the back, so that it cannot shut the others out for good.
        waiting.sort(key=lambda job: job.launch_at or job.created_at)
        self._each(waiting, lambda job: self._advance(job, nothing_to_see))

    def _look_at(self, job: Job, listing: Listing) -> bool:
        """Returns False if the job did not get all of its turn."""
        remote = listing.by_name.get(job.attempts[-1].remote_name or "")
        observation: o.Observation
        if remote is not None:
            observation = o.Seen(remote)
        elif self._down is None and self._budget.take_call():
            try:
                observation = look(self._services, job)
            except Unavailable as error:
                self._budget.call_failed(error)
                # Single looks are the way round a list that fails, until one of them fails too.
                self._down = listing.error and error
                observation = o.Unreachable(str(error))
        else:
            if fault := self._down or listing.error:
                self._advance(job, o.Unreachable(str(fault)))
            return False
        spent = self._budget.spent
        self._advance(job, observation)
        return not (spent and job.intent)

    def _seek_twins(self, *, abroad: bool) -> None:
        places = {job.id: {given_up.location for given_up in job.abandoned} for job in self._open.awake()}
        jobs = [
            j
            for j in self._open.awake()
            if j.abandoned and bool(places[j.id] - {self._scope.location}) == abroad
        ]
        for location in sorted({location for job in jobs for location in places[job.id]}):
            if not self._budget.in_time:
                return
            self._listing(location)
        self._each(jobs, self._cancel_twins)

    def _cancel_twins(self, job: Job) -> None:
        clear = True
        for location in sorted({given_up.location for given_up in job.abandoned}):
            listing = self._listing(location)
            twins = [r for r in listing.with_tokens(a.token for a in job.abandoned) if not r.ended]
            clear = clear and listing.complete and not twins
            for twin in twins:
                self._advance(job, o.Seen(twin))
        if clear:
            self._advance(job, o.NoTwins())

    def _discover(self, mark: Instant | None, started: Instant) -> Instant | None:
        """Picks up what the watches match, and returns how far they have now seen."""
        services, listing = self._services, self._listing(self._scope.location)
        oldest = min(watch.created_at for watch in self._watches)
        try:
            if listing.error:
                raise listing.error
            # A job that began and ended between two ticks is only in the second list, which must come later.
            ended, complete = listing.finished_since(max(oldest, mark or 0) - services.timing.settle)
            remotes = [*ended, *listing.by_name.values()]
            new, done = pick_up(
                services, self._scope, self._watches, remotes, self._open.watched, self._budget
            )
        except Unavailable as error:
            self._problems.append(one_line(f"Cannot watch jobs in {self._scope}: {error}"))
            return mark
        self.counts["changed"] += len(new)
        moves = done and complete and listing.complete and started - (mark or 0) >= WATCH_MARK_EVERY
        return started if moves else mark

    def _check_silence(self) -> None:
        services, now = self._services, self._services.clock()
        listing = self._listings.get(self._scope.location)
        due: dict[str, tuple[Job, LogSource]] = {}
        for job in self._open.awake():
            since = quiet_since(job, now)
            name = job.attempts[-1].remote_name if since else None
            if since and name and listing and name in listing.by_name:
                due[name] = job, LogSource(self._scope, name, since)
        # The longest unheard go first. Being heard moves a job to the back, so they take turns.
        queue = sorted(due, key=lambda name: due[name][1].since)
        for _ in range(self._silence_calls):
            if not queue or not self._budget.in_time:
                return
            read_at = services.clock()
            try:
                heard = services.logs[self._scope.kind].latest([due[n][1] for n in queue[:MAX_SILENCE_BATCH]])
            except Unavailable as error:
                report("silence.unchecked", error, scope=str(self._scope))
                if not isinstance(error, Throttled):
                    self._problems.append(one_line(f"Cannot check for silence in {self._scope}: {error}"))
                return
            news = {due[name][0].id: o.Heard(name, line_at, read_at) for name, line_at in heard.items()}
            self._tell(news)
            queue = [name for name in queue if name not in heard] if heard else []

    def _tell(self, news: dict[str, o.Heard]) -> None:
        self._each(
            [self._open.entries[job_id].job for job_id in news], lambda job: self._advance(job, news[job.id])
        )

    def _read_metrics(self) -> None:
        """Jobs that may be stopped early have a share of their own, so that the rest cannot slow that."""
        self._take_turns("stopping", self._open.measurable("stopping"), self._measure, MEASURED)
        self._take_turns("metrics", self._open.measurable("metrics"), self._measure, MEASURED)
        # Many jobs never write an event file, and Cloud Storage charges for each look.
        fileless = self._open.measurable("fileless")
        self._take_turns("fileless", fileless, self._measure, min(math.ceil(len(fileless) / 10), MEASURED))

    def _measure(self, job: Job) -> bool:
        services, budget = self._services, self._budget
        if "metrics" in budget.slow:
            return False
        measured, fault = extra(
            services, job, budget, "metrics", lambda: measure(services, job, budget.deadline)
        )
        if fault and job.policy.early_stopping:
            self._problems.append(one_line(f"Job {job.id} cannot be stopped early: {fault}"))
        if measured:
            self._advance(job, measured)
        return True

    def _flush(self, job: Job) -> None:
        self._open.entries[job.id] = flush(self._services, self._open.entries[job.id])

    def _advance(self, job: Job, observation: o.Observation) -> None:
        before = self._open.entries[job.id]
        after = self._open.entries[job.id] = advance(self._services, before, observation, self._budget)
        if after.job is not before.job:
            self._count("changed")

    def _take_turns(
        self, work: str, ids: set[str], step: Callable[[Job], bool], most: int | None = None
    ) -> None:
        """Starts with the first job that was left out last time."""
        first = self._turns.pop(work, "")
        queue = sorted(ids, key=lambda job_id: (job_id < first, job_id))
        done = self._each([self._open.wake(job_id) for job_id in queue[:most]], step)
        left_out = done.index(False) if False in done else len(done)
        if left_out < len(queue):
            self._turns[work] = queue[left_out]

    def _each(self, jobs: list[Job], step: Callable[[Job], bool | None]) -> list[bool | None]:
        def guarded(job: Job) -> bool | None:
            try:
                done = step(job) if self._budget.in_time else False
            except Exception as error:  # One bad record must not stop the others.
                report("job.skipped", error, job=job.id)
                self._problems.append(f"Job {job.id} could not be advanced ({type(error).__name__}).")
                self._count("errors")
                return None
            if done is False:
                self._count("deferred")
            return done

        return self._services.side_by_side(guarded, jobs, WIDTH)

    def _count(self, key: str) -> None:
        with self._lock:
            self.counts[key] += 1
