"""The step that reads how busy the accelerators are, for jobs that could have reached an idle threshold."""

from runbell.core.job.record import Job
from runbell.core.lifecycle import idleness
from runbell.core.lifecycle.observations import Sampled
from runbell.handlers.services import report
from runbell.handlers.tick.scope_pass import ScopePass
from runbell.ports import MAX_SAMPLED_JOBS, Unavailable, Utilization

MAX_READS = 20


def check(work: ScopePass) -> None:
    services, listing = work.services, work.listings.get(work.scope.location)
    if services.utilization is None or listing is None:
        return
    now = services.clock()
    listed = (job for job in work.jobs.awake() if job.attempts and _name(job) in listing.by_name)
    due = [job for job in listed if idleness.due_at(job) <= now or idleness.judged_ahead(job, now)]
    # The longest overdue go first. A read moves a job to the back, so they take turns.
    due.sort(key=idleness.due_at)
    try:
        for start in range(0, len(due), MAX_SAMPLED_JOBS)[:MAX_READS]:
            if work.budget.in_time:
                _read(work, services.utilization, due[start : start + MAX_SAMPLED_JOBS])
    except Unavailable as error:
        report("idle.unchecked", error, scope=str(work.scope))
        work.problem("utilization", f"Cannot check for idle accelerators in {work.scope}: {error}")


def _read(work: ScopePass, utilization: Utilization, jobs: list[Job]) -> None:
    now = work.services.clock()
    since = min(idleness.read_from(job, now) for job in jobs)
    samples = utilization.read(work.scope, [_name(job) for job in jobs], since, now, work.budget.deadline)
    work.each(jobs, lambda job: work.advance(job, Sampled(_name(job), samples[_name(job)], since, now)))


def _name(job: Job) -> str:
    return job.attempts[-1].remote_name or ""
