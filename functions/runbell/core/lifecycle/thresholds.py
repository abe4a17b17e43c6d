"""The clocks that `warn` and `limits` are set on."""

import math

from runbell.core.job.record import Job
from runbell.core.lifecycle import idleness
from runbell.core.model import Instant
from runbell.core.money.cost import reached_at

CLOCKS = {
    "queue": ("queue_timeout", "Waited {} to start"),
    "run": ("run_timeout", "Ran for {}"),
    "silence": ("silent", "Logged nothing for {}"),
}
"""The cause that each one's limit gives, and its words."""


def counting_from(job: Job, clock: str) -> Instant | None:
    """None while the clock is not running."""
    attempt = job.live
    if attempt is None:
        return None
    if clock == "silence":
        return attempt.heard_at if attempt.state == "running" and job.traits.silence else None
    if clock == "queue":
        return attempt.created_at if attempt.started_at is None else None
    return attempt.started_at


def due_at(job: Job, clock: str) -> Instant:
    since = counting_from(job, clock)
    if since is None:
        return math.inf
    # Silence is checked after its warning too, so that a job which speaks again no longer shows as silent.
    warned = clock in job.attempts[-1].warned and clock != "silence"
    spans = (None if warned else getattr(job.policy.warn, clock), getattr(job.policy.limits, clock))
    return since + min((span for span in spans if span is not None), default=math.inf)


def next_due(job: Job) -> Instant:
    warn = None if job.attempts and "cost" in job.attempts[-1].warned else job.policy.warn.cost
    costs = (reached_at(job, usd) for usd in (warn, job.policy.limits.cost))
    return min(*costs, idleness.due_at(job), *(due_at(job, clock) for clock in CLOCKS))
