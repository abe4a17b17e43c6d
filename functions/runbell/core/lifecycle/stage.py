"""Where a job stands, and when it next needs a look. Both are derived from its record."""

import math
from typing import Literal

from runbell.core.job.record import Job
from runbell.core.lifecycle import thresholds
from runbell.core.model import Instant

Stage = Literal["launching", "following", "ending", "following up", "closed"]


def stage(job: Job) -> Stage:
    if job.terminal:
        return "following up" if job.journal.outbox or job.launch.abandoned or job.follow_ups else "closed"
    attempt = job.live
    if job.cancellation.intent or (attempt and attempt.end_seen_at):
        return "ending"
    return "following" if attempt and attempt.remote_name else "launching"


def wake_at(job: Job) -> Instant:
    """The next instant at which time alone could change the job: 0 if any tick may, and infinity if none."""
    attempt = job.live
    if stage(job) == "closed":
        return math.inf
    if job.journal.outbox or job.launch.abandoned or job.sight.lost_since:
        return 0
    if stage(job) == "following" and attempt and attempt.missing_since is None:
        return thresholds.next_due(job)
    if stage(job) == "launching" and not (attempt and attempt.claim):
        return min(job.launch.not_before or 0, thresholds.next_due(job))
    return 0
