"""Asking the backend about one job, and acting on the answer."""

from runbell.core.job.record import Job
from runbell.core.lifecycle import observations as o
from runbell.handlers.jobs.advance import advance
from runbell.handlers.jobs.call_budget import CallBudget
from runbell.handlers.records.job_records import Entry
from runbell.handlers.services import Services
from runbell.ports import Unavailable

HINTED_LOGS = 10
"""A minute, for each project. Further endings leave the quota to the tick, which reads many logs a call."""


def look(services: Services, job: Job) -> o.Observation:
    """Asks the backend about one job. Raises Unavailable."""
    attempt, backend = job.live, services.backends[job.kind]
    if attempt and attempt.remote_name:
        remote = backend.get(job.scope, attempt.remote_name)
        return o.Seen(remote) if remote else o.Missing(attempt.remote_name)
    if attempt and attempt.claim:
        searched_at = services.clock()
        # Any later job with this token is a copy that someone made in the console.
        found = backend.find(job.scope, attempt.claim.token)
        return o.Seen(found[0]) if found else o.TokenNotFound(attempt.claim.token, searched_at)
    return o.Tick()


def look_and_advance(services: Services, entry: Entry) -> Job:
    try:
        observation = look(services, entry.job)
    except Unavailable as error:
        observation = o.Unreachable(str(error))
    budget = CallBudget(services.clock)
    remote = observation.remote if isinstance(observation, o.Seen) else None
    if remote and (remote.phase == "failed" or (remote.ended and entry.job.policy.printed_metrics)):
        scope = entry.job.scope
        # A backend that does not keep logs has no quota on them, and this may be the last chance.
        budget.may_read_logs = not entry.job.traits.keeps_logs or services.hints.take(
            f"logs/{scope.project}", services.clock(), HINTED_LOGS
        )
    return advance(services, entry, observation, budget).job
