"""The steps that cancel a job which turns up with an abandoned token."""

from runbell.core.job.record import Job
from runbell.core.lifecycle import observations as o
from runbell.handlers.tick.scope_pass import ScopePass


def cancel_here(work: ScopePass) -> None:
    _cancel_all(work, [job for job in work.jobs.awake() if _places(job) == [work.scope.location]])


def cancel_elsewhere(work: ScopePass) -> None:
    _cancel_all(work, [job for job in work.jobs.awake() if _places(job) not in ([], [work.scope.location])])


def _places(job: Job) -> list[str]:
    return sorted({given_up.location for given_up in job.launch.abandoned})


def _cancel_all(work: ScopePass, jobs: list[Job]) -> None:
    for location in sorted({location for job in jobs for location in _places(job)}):
        if not work.budget.in_time:
            return
        work.listing(location)
    work.each(jobs, lambda job: _cancel(work, job))


def _cancel(work: ScopePass, job: Job) -> None:
    tokens, clear = {given_up.token for given_up in job.launch.abandoned}, True
    for listing in map(work.listing, _places(job)):
        twins = [remote for remote in listing.by_name.values() if remote.token in tokens and not remote.ended]
        clear = clear and listing.complete and not twins
        for twin in twins:
            work.advance(job, o.Seen(twin))
    if clear:
        work.advance(job, o.NoTwins())
