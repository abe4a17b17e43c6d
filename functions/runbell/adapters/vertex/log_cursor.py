"""A place in a Cloud Logging stream, which loses no late line and repeats none.

Lines can arrive long after their own timestamps, so a pass covers a window of *arrival* times. A line can
also become readable a little after it arrives, so each window reaches back over the last one, and the
cursor remembers which lines in that overlap were already given out.
"""

import base64
import hashlib
from dataclasses import asdict, dataclass, field

from runbell.core.api.cursor import FOREIGN, pack, unpack
from runbell.core.errors import InvalidInput

OVERLAP = 30 * 10**9
MAX_REMEMBERED = 100
"""Keeps the cursor fit for a URL. In a flood of lines, the overlap shrinks instead."""


@dataclass
class LogCursor:
    """Times are nanoseconds since the epoch."""

    after: int = 0
    """The window starts just past this arrival time."""
    given: list[str] = field(default_factory=list)
    """Lines inside the window that an earlier pass gave out."""
    until: int = 0
    """The window's end, fixed while a pass has more pages."""
    page_token: str = ""
    next_after: int = 0
    next_given: dict[str, int] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "LogCursor":
        if not text:
            return cls()
        try:
            cursor = cls(**unpack(text, 100_000))
            times = [cursor.after, cursor.until, cursor.next_after, *cursor.next_given.values()]
            if all(type(t) is int and 0 <= t < 2**63 for t in times) and all(
                isinstance(text, str) for text in [cursor.page_token, *cursor.given]
            ):
                return cursor
        except (ValueError, TypeError, AttributeError):
            pass
        raise InvalidInput(FOREIGN)

    def __str__(self) -> str:
        return pack({key: value for key, value in asdict(self).items() if value})

    def admit(self, identity: str, arrived: int) -> bool:
        """Notes a line of this pass, and says whether it is new."""
        mark = base64.b64encode(
            hashlib.blake2b(identity.encode(errors="replace"), digest_size=6).digest()
        ).decode()
        if mark in self.next_given:
            return False
        self.next_given[mark] = arrived
        return mark not in self.given

    def end_page(self, page_token: str) -> None:
        arrivals = sorted(self.next_given.values(), reverse=True)
        crowded = arrivals[MAX_REMEMBERED] if len(arrivals) > MAX_REMEMBERED else 0
        self.next_after = max(self.after, self.next_after, crowded, arrivals[0] - OVERLAP if arrivals else 0)
        self.next_given = {mark: at for mark, at in self.next_given.items() if at > self.next_after}
        self.page_token = page_token
        if not page_token:
            # A pass that showed nothing proves nothing about the lines that were given out before.
            self.given = list(self.next_given) if arrivals else self.given
            self.after, self.until, self.next_after, self.next_given = self.next_after, 0, 0, {}
