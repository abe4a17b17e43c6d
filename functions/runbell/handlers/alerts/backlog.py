"""Each channel's oldest undelivered alert, which shows in health once it is overdue."""

from collections.abc import Mapping
from typing import Any

from runbell.core.alerts.routing import DIGEST
from runbell.core.job.view import rfc3339
from runbell.core.problems import Problem
from runbell.handlers.health import status
from runbell.handlers.health.pulse import waiting_since
from runbell.handlers.services import Services


def note_failure(
    services: Services, event: Mapping[str, Any], channel: str, reason: str, lasting: float
) -> None:
    now, settle = services.clock(), services.timing.settle
    loaded = status.load(services, status.backlog_key(channel))
    kept, since = loaded.status, waiting_since(event, now)
    if kept.problems and now < (kept.problems_until or 0):
        known = (kept.problems_from or now) - settle
        if kept.event_id != event["id"] and known <= since:
            return
        since = min(since, known)
    # Health shows it on time, however long Pub/Sub waits before the next try.
    kept.event_id, kept.problems_from = event["id"], since + settle
    message = f"An alert from {rfc3339(since)} has not reached the channel {channel}. {reason}"
    status.save(services, loaded, [Problem("undelivered", message)], lasting)


def note_settled(services: Services, event: Mapping[str, Any], channel: str) -> None:
    """The oldest alert may have been folded since it failed, so any digest settles it."""
    loaded = status.load(services, status.backlog_key(channel))
    if loaded.status.event_id and (loaded.status.event_id == event["id"] or event["type"] == DIGEST):
        services.store.delete("status", loaded.key)
