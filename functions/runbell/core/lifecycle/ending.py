"""How an attempt ends, and whether another follows."""

from runbell.core.job.record import Ending, Intent, Job
from runbell.core.job.request import RETRIED_BY_DEFAULT
from runbell.core.lifecycle.change import Draft
from runbell.core.model import Instant

TWIN_WATCH = 3600.0
"""How long after its end a job with abandoned claims still looks for twins."""
MAX_BACKOFF_TICKS = 16
REFUSALS = ("invalid_spec", "permission")


def ask_to_end(d: Draft, ending: Ending) -> None:
    """The first intent wins. With no claim standing and no remote job, it takes effect at once."""
    job, attempt = d.job, d.job.live
    if job.intent is not None:
        return
    if attempt is None or not (attempt.claim or attempt.remote_name):
        end_attempt(d, ending)
        return
    job.intent = Intent(ending=ending, at=d.now)
    job.cause, job.message, job.exit_code, job.log_tail = None, ending.message, None, ()
    if job.state != "cancelling":
        d.enter("cancelling", ending.message)


def may_retry(job: Job, cause: str | None) -> bool:
    retry, made = job.policy.retry, len(job.attempts)
    # A refusal may be about this placement alone, so a fallback is worth a try, though a repeat is not.
    moves_on = cause in REFUSALS and made < len(job.placements) and retry.causes == RETRIED_BY_DEFAULT
    return (cause in retry.causes or moves_on) and made < retry.max_attempts and not job.final


def end_attempt(d: Draft, ending: Ending, *, at: Instant | None = None) -> None:
    job = d.job
    if attempt := job.live:
        attempt.state, attempt.cause, attempt.ended_at = ending.state, ending.cause, at or d.now
    job.cause, job.message = ending.cause, ending.message
    job.exit_code, job.log_tail = ending.exit_code, ending.log_tail
    job.intent = job.unseen_since = job.launch_at = None

    retry, made = job.policy.retry, len(job.attempts)
    if ending.state == "failed" and may_retry(job, ending.cause):
        repeats = made - len(job.placements)
        if repeats >= 0:
            # Half a tick short, so that jitter does not push it past the tick that it is meant for.
            job.launch_at = d.now + d.timing.tick * (min(2**repeats, MAX_BACKOFF_TICKS) - 0.5)
        where = job.placement_of(made + 1).location
        d.enter("retrying", f"attempt {made + 1} of {retry.max_attempts} in {where}, after {ending.cause}")
        return
    if made > 1 and job.attempts[-1].started_at is None and ending.cause in (*REFUSALS, "quota"):
        job.message = _with_first_failure(job, ending)
    job.ended_at = at or d.now
    if job.abandoned:
        job.twins_until = d.now + TWIN_WATCH
    d.enter(ending.state, job.message)


def _with_first_failure(job: Job, refusal: Ending) -> str:
    """A fallback's refusal alone would hide why the job left its first placement."""
    first, last = job.attempts[0], job.attempts[-1]
    return (
        f"Attempt 1 failed in {job.placements[0].location} ({first.cause}). "
        f"Attempt {last.number} was refused in {job.placement.location}: {refusal.message}"
    )
