"""What ticks leave behind about themselves, and the health report made from it."""

from collections.abc import Collection
from typing import Any

from pydantic import Field

from runbell.core.duration import format_duration
from runbell.core.ids import digest
from runbell.core.job.remote import Scope
from runbell.core.job.view import rfc3339
from runbell.core.model import Instant, Model
from runbell.core.text import one_line
from runbell.core.tick_age import LATE_AFTER
from runbell.handlers.records import job_records
from runbell.handlers.services import Services, report
from runbell.ports import Unavailable

TICK = "tick"
MAX_PROBLEMS = 5


class Status(Model):
    at: Instant = 0.0
    problems: tuple[str, ...] = ()
    problems_until: Instant | None = None
    """Problems that nothing has reported again by then are taken to be over."""
    turns: dict[str, str] = Field(default_factory=dict)
    """For each kind of work that did not fit, the job that goes first next time."""
    watched_until: Instant | None = None
    """Watches have seen each job that was made before this."""
    handed_out: dict[str, Instant] = Field(default_factory=dict)
    """In the tick's own status: the scopes that it hands to other instances, and since when."""
    served_at: Instant | None = None
    """In a scope's: when a tick that was handed out last finished."""


def scope_key(scope: str) -> str:
    return f"scope-{digest(scope)}"


def channel_key(channel: str) -> str:
    return f"channel-{digest(channel)}"


def unknown_channel_key(channel: str) -> str:
    return f"unknown-{digest(channel)}"


def read_status(services: Services, key: str) -> Status:
    stored = services.store.get("status", key)
    return next((status for status, _ in job_records.readable(Status, [stored] if stored else [])), Status())


def write_status(
    services: Services,
    key: str,
    problems: list[str],
    rest: Status | None = None,
    *,
    lasting: float = LATE_AFTER,
) -> None:
    now = services.clock()
    distinct = list(dict.fromkeys(problems))
    if len(distinct) > MAX_PROBLEMS:
        distinct[MAX_PROBLEMS:] = [f"And {len(distinct) - MAX_PROBLEMS} more like these."]
    status = (rest or Status()).model_copy(
        update={"at": now, "problems": tuple(distinct), "problems_until": now + lasting}
    )
    expires_at = None if key == TICK else now + services.settings.retention
    services.store.put("status", key, job_records.plain_row(status, expires_at))


def note_refused_list(services: Services, scope: Scope, refusal: str | None, lasting: float) -> None:
    """Says that a scope's lists are plainer than Runbell would like, or with None that they no longer are."""
    problems = []
    if refusal is not None:
        report("list.plainer", Unavailable(refusal), scope=str(scope))
        problems.append(
            f'The backend refused a list\'s filter or read mask in {scope} ("{one_line(refusal, 200)}"). '
            "Jobs are still followed, with plainer lists that cost more calls. Deleting old finished jobs "
            "there keeps those short, and `runbell doctor --live` shows what to report as a bug."
        )
    try:
        write_status(services, f"lists-{digest(str(scope))}", problems, lasting=lasting + LATE_AFTER)
    except Unavailable as error:  # The list matters more than the note.
        report("status.unwritten", error, scope=str(scope))


def health(services: Services) -> dict[str, Any]:
    now = services.clock()
    statuses = {
        stored.key: status
        for status, stored in job_records.readable(Status, services.store.scan("status"))
        if _still_applies(stored.key, services.settings.channels)
    }
    last = statuses[TICK].at if TICK in statuses else None
    problems = [
        p for status in statuses.values() if now < (status.problems_until or 0) for p in status.problems
    ]
    if last is None:
        problems.insert(0, "No tick has run yet, so jobs are not being followed.")
    elif now - last > LATE_AFTER:
        problems.insert(
            0, f"The last good tick was {format_duration(now - last)} ago, so states may be stale."
        )
    return {
        "status": "degraded" if problems else "ok",
        "last_tick_at": rfc3339(last),
        "last_tick_age": None if last is None else round(max(now - last, 0), 1),
        "problems": problems,
    }


def _still_applies(key: str, channels: Collection[str]) -> bool:
    """Removing a broken channel mends it, and so does adding a missing one."""
    if key.startswith("channel-"):
        return key in map(channel_key, channels)
    return key not in map(unknown_channel_key, channels)
