"""Whether the deployment as a whole does its work, which is what the heartbeat stands for."""

import json
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from runbell.core.duration import format_duration
from runbell.core.model import Instant
from runbell.core.problems import Problem
from runbell.handlers.health.status import Status

FOLLOWED, UNSEEN, BAD_RECORDS, UNPUBLISHED = OUTCOMES = ("followed", "unseen", "bad_records", "unpublished")
"""What each part of a tick counts for the verdict."""


def stoppages(counts: Counter[str], own: Status, now: Instant, settle: float) -> list[Problem]:
    """The problems that stop the heartbeat. Notes in the tick's status since when no job is followed."""
    blind = not counts[FOLLOWED] and (counts[UNSEEN] or counts[BAD_RECORDS] > 1)
    own.blind_since = min(own.blind_since or now, now) if blind else None
    problems = []
    if counts[UNPUBLISHED]:
        problems.append(Problem("bus", "Events cannot be published, so no alert goes out."))
    if own.blind_since and (span := now - own.blind_since) > settle:
        message = f"No job could be followed for {format_duration(span)}, so limits are not enforced."
        problems.append(Problem("blind", message))
    return problems


def waiting_since(event: str | Mapping[str, Any], now: Instant) -> Instant:
    """An event's own time. One that gives none counts as new."""
    try:
        fields = json.loads(event) if isinstance(event, str) else event
        return min(datetime.fromisoformat(fields["time"]).timestamp(), now)
    except (ValueError, TypeError, LookupError, OverflowError):
        return now
