"""Everything that a handler may use."""

import logging
import secrets
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from runbell.core.allowance import Allowance
from runbell.core.job import event
from runbell.core.kinds import Kind
from runbell.core.rules import Rules, Timing
from runbell.ports import (
    Backend,
    Bus,
    Channel,
    Clock,
    Experiments,
    Logs,
    Message,
    Metrics,
    Store,
    Unavailable,
)
from runbell.settings import Settings

T = TypeVar("T")
R = TypeVar("R")

_logger = logging.getLogger("runbell")


def report(action: str, error: BaseException | None = None, **fields: Any) -> None:
    """Logs a fault under a stable key. A fault that no port promised comes with its traceback."""
    unexpected = error if error is not None and not isinstance(error, Unavailable) else None
    _logger.log(
        logging.ERROR if unexpected else logging.WARNING,
        "%s%s%s",
        action,
        "".join(f" {key}={value}" for key, value in fields.items()),
        f": {error}" if error else "",
        exc_info=unexpected,
        extra={"fields": {"action": action, **fields}},
    )


@dataclass(kw_only=True)
class Services:
    settings: Settings
    store: Store
    bus: Bus
    backends: Mapping[Kind, Backend]
    logs: Mapping[Kind, Logs]
    metrics: Metrics | None = None
    experiments: Experiments | None = None
    clock: Clock
    rules: Rules
    channels: Mapping[str, Channel] = field(default_factory=dict)
    """One for each of the settings' channels."""
    new_token: Callable[[], str] = field(default=lambda: secrets.token_hex(8))
    heartbeat: Callable[[], None] = field(default=lambda: None)
    """Tells an outside monitor that a tick went well. Raises Unavailable."""
    threads: bool = True
    """False runs everything in order on the caller's thread, which makes it repeatable."""
    scale_out_at: int | None = None
    """With more open jobs than this, scopes are handed to other instances. None if there are no others."""
    summary_from: int = 12
    """A scope with fewer open jobs is read whole, which costs less than keeping its summary."""
    hints: Allowance = field(default_factory=Allowance)
    busy: dict[str, object] = field(default_factory=dict)
    """The scopes that this process is working on."""

    @property
    def timing(self) -> Timing:
        return self.rules.timing

    def publish_events(self, events: Iterable[str]) -> None:
        source = f"//runbell/{self.settings.project}/{self.settings.deployment}"
        self.bus.publish("events", [Message(e.encode(), event.attributes(e, source)) for e in events])

    def side_by_side(self, work: Callable[[T], R], items: list[T], width: int) -> list[R]:
        if not self.threads or len(items) < 2:
            return [work(item) for item in items]
        with ThreadPoolExecutor(min(width, len(items))) as pool:
            return list(pool.map(work, items))
