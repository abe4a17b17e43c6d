"""Each attempt's time in the queue and running, on one scale."""

from typing import NamedTuple

from runbell.core.job.record import Attempt, Job
from runbell.core.job.request import Placement
from runbell.core.model import Instant, Seconds
from runbell.core.rules import Dialect

_THINNEST = 0.5


class Bar(NamedTuple):
    phase: str
    seconds: Seconds
    left: float
    width: float
    """Like `left`, a percentage of the job's life."""


class Lane(NamedTuple):
    attempt: Attempt
    placement: Placement
    console: str | None
    bars: list[Bar]
    accelerator_hours: float


def run_time(job: Job, now: Instant) -> Seconds | None:
    """Over all attempts. None if none has started."""
    started = [attempt for attempt in job.attempts if attempt.started_at is not None]
    return sum(_ran(attempt, now) for attempt in started) if started else None


def lanes(job: Job, now: Instant, dialect: Dialect) -> list[Lane]:
    life = max((job.ended_at or now) - job.created_at, 0.001)

    def bar(phase: str, start: Instant, seconds: Seconds) -> Bar:
        # The backend's clock gives some of these times, so they may lie a little outside the job's life.
        left = min(max((start - job.created_at) / life * 100, 0), 100 - _THINNEST)
        width = min(max(seconds / life * 100, _THINNEST), 100 - left)
        return Bar(phase, seconds, round(left, 2), round(width, 2))

    def lane(attempt: Attempt) -> Lane:
        waited = max((attempt.started_at or attempt.ended_at or now) - attempt.created_at, 0)
        bars = [bar("queued", attempt.created_at, waited)]
        if attempt.started_at is not None:
            bars.append(bar("ran", attempt.started_at, _ran(attempt, now)))
        placement = job.placement_of(attempt.number)
        hours = placement.accelerators * _ran(attempt, now) / 3600
        return Lane(attempt, placement, dialect.links(job, attempt).get("console"), bars, hours)

    return [lane(attempt) for attempt in job.attempts]


def _ran(attempt: Attempt, now: Instant) -> Seconds:
    return 0 if attempt.started_at is None else max((attempt.ended_at or now) - attempt.started_at, 0)
