"""The words for what grows with time, such as a wait or a cost. A warning and a later page share them."""

from itertools import takewhile

from runbell.core.duration import format_duration
from runbell.core.job.record import Job
from runbell.core.lifecycle import idleness
from runbell.core.lifecycle.thresholds import CLOCKS, counting_from
from runbell.core.model import Instant
from runbell.core.money.cost import dollars, spent

_SPANS = {
    "cancel": "The job was asked to end {} ago, and has not.",
    "deferred": "The create call has been turned away for {}.",
    "unreachable": "The job has been out of sight for {}, and is left as it is.",
}
GROWING = (*CLOCKS, "idle", "cost", *_SPANS)


def amount(job: Job, name: str, now: Instant) -> str:
    """How far the job has come on what this threshold is set on."""
    if name == "cost":
        return f"Has cost about {dollars(spent(job, now))} at list prices"
    if name == "idle":
        span = format_duration(idleness.idle_for(job))
        return f"Its accelerators were under {idleness.BUSY_FROM:.0%} busy for {span}"
    return CLOCKS[name][1].format(_span(counting_from(job, name), now))


def warning(job: Job, name: str, now: Instant) -> str:
    """The first sentence of one of the GROWING warnings. Any more of it is a reason."""
    if name == "cancel":
        return _SPANS[name].format(_span(cancelling_since(job), now))
    if name in _SPANS:
        since = job.attempts[-1].created_at if name == "deferred" else job.sight.lost_since
        return _SPANS[name].format(_span(since, now))
    threshold = getattr(job.policy.warn, name)
    shown = dollars(threshold) if name == "cost" else format_duration(threshold)
    return f"{amount(job, name, now)}{' so far' * (name in CLOCKS)} (warn.{name} is {shown})."


def cancelling_since(job: Job) -> Instant | None:
    """Also for a job that was cancelled outside Runbell, which has no intent."""
    if job.cancellation.intent:
        return job.cancellation.intent.at
    notes = takewhile(lambda note: note.state == "cancelling", reversed(job.journal.history))
    return min((note.time for note in notes), default=None)


def _span(since: Instant | None, now: Instant) -> str:
    return format_duration(0 if since is None else max(now - since, 0))
