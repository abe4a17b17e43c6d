"""Text for a terminal. What a job or a server wrote goes through `plain` before it is shown."""

import re
from datetime import UTC, datetime
from typing import Any

from runbell.core.duration import format_duration

_COLOUR_OR_MOVE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(value: object) -> str:
    """One line that a terminal can only print: colours are dropped, other controls are spelled out."""
    text = _COLOUR_OR_MOVE.sub("", "" if value is None else str(value))
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def number(value: object) -> str:
    """A metric, to five digits. One that is not finite is text already."""
    return f"{value:.5g}" if isinstance(value, float) else plain(value)


def log_lines(text: str) -> list[str]:
    """A log entry as it would have been left on a screen: a redrawn bar shows its last state."""
    return [plain(line.rstrip("\r").rpartition("\r")[2]) for line in text.removesuffix("\n").split("\n")]


def moment(value: Any) -> datetime | None:
    try:
        return datetime.fromisoformat(value).astimezone()
    except (TypeError, ValueError):
        return None


def local_time(value: Any, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    when = moment(value)
    return when.strftime(form) if when else plain(value)


def elapsed(start: Any, end: Any = None) -> str:
    """From one RFC 3339 time to another, or to now. Empty with no start."""
    began = moment(start)
    return format_duration(((moment(end) or datetime.now(UTC)) - began).total_seconds()) if began else ""
