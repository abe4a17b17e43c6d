"""Where a job stands, and when it next needs a look. Both are derived from its record."""

import math
from typing import Literal

from runbell.core.job.record import Job
from runbell.core.lifecycle import holding, thresholds
from runbell.core.model import Instant

Stage = Literal["held", "launching", "following", "ending", "following up", "closed"]


def stage(job: Job) -> Stage:
    if job.terminal:
        return "following up" if _has_loose_ends(job) or job.follow_ups else "closed"
    if holding.is_waiting(job):
        return "held"
    attempt = job.live
    if job.cancellation.intent or (attempt and attempt.end_seen_at):
        return "ending"
    return "following" if attempt and attempt.remote_name else "launching"


def wake_at(job: Job) -> Instant:
    """The next instant at which time alone could change the job: 0 if any tick may, and infinity if none."""
    attempt = job.live
    if stage(job) == "closed":
        return math.inf
    if _has_loose_ends(job) or job.sight.lost_since or holding.next_action(job):
        return 0
    if attempt and attempt.state == "cancelling" and "cancel" not in attempt.warned:
        return 0
    if stage(job) == "held":
        return thresholds.next_due(job)
    if (
        stage(job) == "following"
        and attempt
        and attempt.state != "accepted"
        and attempt.missing_since is None
    ):
        return thresholds.next_due(job)
    if stage(job) == "launching" and not (attempt and attempt.claim):
        return min(job.launch.not_before or 0, thresholds.next_due(job))
    return 0


def needs_ticks(job: Job) -> bool:
    """A held job at rest needs none in its region, since its queue wakes it."""
    return stage(job) != "closed" and not (stage(job) == "held" and wake_at(job) > 0)


def _has_loose_ends(job: Job) -> bool:
    return bool(job.journal.outbox or job.launch.abandoned or job.queueing.to_return)
