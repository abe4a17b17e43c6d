"""The health report, made from the stored statuses."""

from collections.abc import Collection
from typing import Any

from runbell.core.duration import format_duration
from runbell.core.job.view import rfc3339
from runbell.core.model import Instant
from runbell.core.problems import LATE_AFTER, Problem
from runbell.handlers.health.status import BESIDE_NEWER, TICK, Status, channel_key, unknown_channel_key
from runbell.handlers.records import codec
from runbell.handlers.services import Services


def health(services: Services) -> dict[str, Any]:
    last, problems = findings(services)
    return {
        "status": "degraded" if problems else "ok",
        "last_tick_at": rfc3339(last),
        "last_tick_age": None if last is None else round(max(services.clock() - last, 0), 1),
        "problems": [problem.message for problem in problems],
    }


def findings(services: Services) -> tuple[Instant | None, list[Problem]]:
    """The time of the last good tick, and what is wrong."""
    now, ticks, problems = services.clock(), list[Instant](), list[Problem]()
    for status, stored in codec.readable(Status, services.store.scan("status"), problems):
        key = stored.key.removesuffix(BESIDE_NEWER)
        if key == TICK:
            ticks.append(status.at)
        if now < (status.problems_until or 0) and _still_applies(key, services.settings.channels):
            problems += [Problem((status.codes or {}).get(text, "other"), text) for text in status.problems]
    last = max(ticks, default=None)
    if last is None:
        problems.insert(0, Problem("ticks", "No tick has run yet, so jobs are not being followed."))
    elif now - last > LATE_AFTER:
        late = f"The last good tick was {format_duration(now - last)} ago, so states may be stale."
        problems.insert(0, Problem("ticks", late))
    return last, problems


def _still_applies(key: str, channels: Collection[str]) -> bool:
    """Removing a broken channel mends it, and so does adding a missing one."""
    if key.startswith("channel-"):
        return key in map(channel_key, channels)
    return key not in map(unknown_channel_key, channels)
