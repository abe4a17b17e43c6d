"""A queue's budget: its periods, and what has been spent in them."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from runbell.core.job.record import Meter
from runbell.core.model import Instant, Model
from runbell.core.money.cost import HOUR

DAY = 86400.0
KEPT_DAYS = 32
ALERT_AT = (80, 100)
"""Per cent of the budget."""

Period = Literal["day", "week", "month"]


class Budget(Model):
    usd: float
    per: Period


class Told(Model):
    """The highest share of which budget that people have heard about."""

    budget: Budget
    period_start: Instant
    percent: int


def period_start(per: Period, now: Instant) -> Instant:
    """In UTC. A week starts on Monday."""
    day = datetime.fromtimestamp(now // DAY * DAY, UTC)
    return (day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[per])).timestamp()


def metered(meter: Meter, since: Instant, until: Instant) -> float:
    end = min(until, meter.ended_at or until)
    return meter.per_hour * max(end - max(since, meter.started_at), 0.0) / HOUR


def add_to_days(days: dict[int, float], meter: Meter, now: Instant) -> dict[int, float]:
    """Days are counted from the epoch. Every period is made of whole ones."""
    end, days = meter.ended_at or now, dict(days)
    last = int(end // DAY)
    for day in range(max(int(meter.started_at // DAY), last - KEPT_DAYS), last + 1):
        days[day] = days.get(day, 0.0) + metered(meter, day * DAY, min((day + 1) * DAY, end))
    return dict(sorted(days.items())[-2 * KEPT_DAYS :])
