"""A copy of an experiment's logs in the store, for when its pods are gone."""

import json
import zlib
from typing import NamedTuple

from runbell.core.ids import digest
from runbell.core.text import shorten
from runbell.ports import Clock, Row, Store

MAX_TEXT = 4 * 2**20
MAX_PACKED = 700_000
"""A Firestore document holds 1 MiB."""
_MAX_LINE = 16_000
_FORMAT = 1


class PodLog(NamedTuple):
    lines: list[str]
    skipped: int = 0
    """How many lines came before these."""
    live: bool = False


class SavedLogs:
    def __init__(self, store: Store, retention: float, clock: Clock) -> None:
        self._store, self._retention, self._clock = store, retention, clock

    def load(self, name: str) -> dict[str, PodLog]:
        packed = self._store.blob("attachments", _key(name))
        try:
            pods = json.loads(zlib.decompress(packed)) if packed else {}
            return {pod: PodLog(list(lines), int(skipped)) for pod, (skipped, lines) in pods.items()}
        except (zlib.error, ValueError, TypeError, AttributeError):
            return {}

    def save(self, name: str, pods: dict[str, PodLog]) -> None:
        self._put(name, 0, _pack(pods))

    def count_failure(self, name: str) -> int:
        """Notes that a copy could not be made, and returns how often that has happened since the last."""
        stored = self._store.get("attachments", _key(name))
        failures = 1 + (int(stored.data) if stored and stored.data.isdecimal() else 0)
        self._put(name, failures, None)
        return failures

    def _put(self, name: str, failures: int, packed: bytes | None) -> None:
        row = Row(str(failures), _FORMAT, expires_at=self._clock() + self._retention, blob=packed)
        self._store.put("attachments", _key(name), row)


def _key(name: str) -> str:
    return f"submarine-logs.{digest(name, 24)}"


def _pack(pods: dict[str, PodLog]) -> bytes:
    """Each pod gets the same allowance, which shrinks until the whole fits."""
    allowance = MAX_TEXT // len(pods)
    while True:
        ends = {pod: _end(log, allowance) for pod, log in pods.items()}
        packed = zlib.compress(json.dumps(ends).encode())
        if len(packed) <= MAX_PACKED or not allowance:
            return packed
        allowance //= 2


def _end(log: PodLog, allowance: int) -> tuple[int, list[str]]:
    kept: list[str] = []
    for line in reversed(log.lines):
        line = shorten(line, _MAX_LINE)
        allowance -= len(line) + 1
        if allowance < 0:
            break
        kept.append(line)
    return log.skipped + len(log.lines) - len(kept), kept[::-1]
