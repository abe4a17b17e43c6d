"""Answers that took many reads, kept so that an open page does not pay for them at each refresh."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from runbell.core.model import Instant
from runbell.ports import Clock

T = TypeVar("T")

CHEAP = 100
"""An answer from this many records or fewer is never kept."""
RECORDS_A_SECOND = 5
"""A dearer answer is kept for longer, so that on average it reads no more than this."""
_MOST_KEPT = 16


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    made_at: Instant
    kept_until: Instant


class Recent(Generic[T]):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._kept: dict[Hashable, Answer[T]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], tuple[T, int]]) -> Answer[T]:
        """`make` gives a new value, and how many records it read."""
        with self._lock:  # People who open a page together wait for one answer.
            now, newest = self._clock(), list(self._kept.items())[-_MOST_KEPT:]
            self._kept = {known: each for known, each in newest if each.made_at <= now < each.kept_until}
            if key not in self._kept:
                value, records = make()
                self._kept[key] = Answer(value, now, now + (records > CHEAP) * records / RECORDS_A_SECOND)
            return self._kept[key]
