"""What one pass over a scope may still spend, so that it fits its tick and the region's quota."""

import math
import threading
from collections import Counter

from runbell.core.model import Instant
from runbell.ports import Clock, Throttled, Unavailable

MAX_UNCLEAR_CREATES = 3


class Budget:
    def __init__(self, clock: Clock, deadline: Instant = math.inf, calls: float = math.inf) -> None:
        self._clock, self.deadline, self._calls = clock, deadline, calls
        self._lock = threading.Lock()
        self._unclear_creates: Counter[str] = Counter()
        self.slow: dict[str, str] = {}
        """The extras that have hung in this pass, and are not tried again in it, with their faults."""

    @property
    def in_time(self) -> bool:
        return self._clock() < self.deadline

    @property
    def spent(self) -> bool:
        return self._calls <= 0

    def take_call(self) -> bool:
        with self._lock:
            self._calls -= 1
            return self._calls >= 0 and self.in_time

    def call_failed(self, error: Unavailable) -> None:
        if isinstance(error, Throttled):
            with self._lock:
                self._calls = 0

    def may_launch(self, location: str) -> bool:
        """Each region has a quota for creates, and its first refusal holds for all that follow."""
        return self._unclear_creates[location] < MAX_UNCLEAR_CREATES and self.in_time

    def create_failed(self, location: str, error: Unavailable) -> None:
        with self._lock:
            self._unclear_creates[location] += MAX_UNCLEAR_CREATES if isinstance(error, Throttled) else 1
