"""All of Runbell in one process, on a clock that stands still until it is moved."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Self

from runbell import wiring
from runbell.adapters.sqlite import Database, SqliteBus, SqliteStore
from runbell.core.model import Instant
from runbell.emulator import Emulator
from runbell.local import common
from runbell.settings import load_settings
from runbell.web import push

START = 1_800_000_000.0
"""2027-01-15 at 08:00 UTC."""


class ManualClock:
    now = START

    def __call__(self) -> Instant:
        return self.now


class Stepped:
    """Nothing happens in the background: the caller ticks, and delivers."""

    def __init__(self, folder: Path | None = None) -> None:
        """What happens in a `folder` is there for `Embedded` to carry on from."""
        self._folder = folder

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.clock = ManualClock()
            self.emulator = stack.enter_context(Emulator(self._folder, clock=self.clock))
            db = stack.enter_context(
                closing(Database(self._folder / "runbell.db" if self._folder else ":memory:"))
            )
            self.store, self.bus = SqliteStore(db), SqliteBus(db, self.clock)
            self.configure()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def configure(self, **settings: Any) -> None:
        """Starts Runbell again with these settings, on the same records."""
        loaded = load_settings(**{"project": common.PROJECT} | settings | {"emulator_url": self.emulator.url})
        self.services = wiring.build(loaded, store=self.store, bus=self.bus, clock=self.clock)
        for subscription in common.subscriptions(loaded.channels):
            self.bus.subscribe(subscription.name, subscription.topic)

    def deliver(self) -> int:
        """Hands each message that is due to Runbell's own functions, and returns how many there were."""
        return sum(
            self.bus.deliver(name, partial(push.deliver, self.services, target, channel=channel))
            for name, _, target, channel in common.subscriptions(self.services.settings.channels)
        )
