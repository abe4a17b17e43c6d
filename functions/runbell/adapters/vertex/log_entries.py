"""Reading Cloud Logging's entries."""

import json
from collections.abc import Container
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from runbell.core.job.remote import LogLine

Entry = dict[str, Any]


def _parse(text: Any) -> int:
    """To the nanosecond, which a float cannot hold. 0 if it is no time."""
    stamp = Timestamp()
    try:
        stamp.FromJsonString(text)
    except ValueError:
        return 0
    return stamp.ToNanoseconds()


def arrival_of(entry: Entry) -> int:
    return _parse(entry.get("receiveTimestamp") or entry.get("timestamp"))


def labels_of(entry: Entry) -> dict[str, str]:
    return dict(entry.get("resource", {}).get("labels", {}))


def line_of(entry: Entry) -> LogLine:
    payload = entry.get("jsonPayload") or {}
    text = entry.get("textPayload", payload.get("message"))
    if not isinstance(text, str):
        text = json.dumps(payload, ensure_ascii=False) if payload else ""
    time = _parse(entry.get("timestamp")) / 1e9 or None
    replica = labels_of(entry).get("task_name", "service")
    return LogLine(time, replica, text.rstrip("\n"), stderr=entry.get("severity") == "ERROR")


def line_with_fields(entry: Entry, names: Container[str]) -> LogLine:
    """A structured entry's line is only its message, so this adds the named fields that lie beside that."""
    line, payload = line_of(entry), entry.get("jsonPayload") or {}
    fields = {name: value for name, value in payload.items() if name in names}
    if fields and isinstance(payload.get("message"), str):
        return line._replace(text=f"{json.dumps(fields, ensure_ascii=False)} {line.text}")
    return line
