"""Storing each channel's pace. A channel is slowed by storing its alerts, and never by refusing them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from runbell.core.alerts.digest import Pace
from runbell.core.ids import digest
from runbell.handlers.records import codec
from runbell.handlers.services import Services
from runbell.ports import Stale, Stored, Unavailable

MAX_RACES = 20
_KEPT_FOR = 32 * 86400.0

T = TypeVar("T")


def change(services: Services, channel: str, edit: Callable[[Pace], T]) -> T:
    store, key = services.store, f"pace-{digest(channel)}"
    with services.locks.setdefault(key, threading.Lock()):
        for _ in range(MAX_RACES):
            stored = store.get("deliveries", key)
            pace = _read(stored)
            before = pace.model_dump()
            result = edit(pace)
            if pace.model_dump() == before:
                return result
            row = codec.encode(pace, services.clock() + _KEPT_FOR)
            with suppress(Stale):
                if stored:
                    store.replace_if_unchanged("deliveries", key, row, stored.version)
                else:
                    store.create_if_absent("deliveries", key, row)
                return result
    raise Unavailable(f"The digest of channel {channel} is being changed by too many others at once.")


def _read(stored: Stored | None) -> Pace:
    """A damaged pace starts afresh, since alerts must not stop for it. A newer one raises Unreadable."""
    if stored and stored.format > codec.FORMAT:
        return codec.decode(Pace, stored)
    return next((pace for pace, _ in codec.readable(Pace, [stored] if stored else [])), Pace())
