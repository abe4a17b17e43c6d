"""The job list's filters and its place, as an address holds them."""

from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import urlencode

from flask import request
from werkzeug.datastructures import MultiDict

from runbell.core.errors import InvalidInput
from runbell.core.job import selector
from runbell.core.text import quoted
from runbell.handlers.records.job_records import ATTENTION
from runbell.web.selection import Selection, read_selection

STATES = (ATTENTION, selector.UNFINISHED, *selector.LIVE, *selector.ENDED)
MAX_TRAIL = 30
"""The store reads from new to old only, so an address carries the way back, for this many pages."""
_FILTERS = ("id", *selector.NAMES)
_TOP = "top"


@dataclass(frozen=True)
class Filters:
    """As they were typed, so that the form can show them again even if they are wrong."""

    given: "MultiDict[str, str]"

    @classmethod
    def of_request(cls) -> Self:
        pairs = [(key, _trimmed(key, value)) for key, value in request.args.items(multi=True)]
        return cls(MultiDict([(key, value) for key, value in dict.fromkeys(pairs) if value]))

    @property
    def used(self) -> list[str]:
        return [key for key in _FILTERS if key in self.given]

    @property
    def states(self) -> list[str]:
        return self.given.getlist("state")

    @property
    def in_id(self) -> str:
        return self.given.get("id", "").lower()

    def selection(self, now: float) -> Selection:
        """Raises InvalidInput."""
        query = self.given.copy()
        query.setlist("state", [state for state in self.states if state != ATTENTION])
        asked = read_selection(now, query)
        label_keys = [label.partition("=")[0] for label in query.getlist("label")]
        if twice := next((key for key in label_keys if label_keys.count(key) > 1), None):
            raise InvalidInput(
                f"label: {quoted(twice)} is given twice, and a job has one value for it. Keep one."
            )
        for key in ("id", "name"):
            if len(query.getlist(key)) > 1:
                raise InvalidInput(f"{key} is given more than once. Give one; only state and label repeat.")
        return asked._replace(selector=replace(asked.selector, states=tuple(self.states)))

    def query(self, **changes: str | list[str] | None) -> str:
        """With these changes, and from the top of the list unless they name a page."""
        kept = {key: self.given.getlist(key) for key in _FILTERS}
        text = urlencode({key: value for key, value in (kept | changes).items() if value}, doseq=True)
        return text and f"?{text}"

    def older(self, token: str) -> str:
        trail = [*self.given.getlist("newer"), self.given.get("page_token", _TOP)]
        return self.query(page_token=token, newer=trail[-MAX_TRAIL:])

    def newer(self) -> str | None:
        if not (trail := self.given.getlist("newer")):
            return None
        return self.query(page_token=None if trail[-1] == _TOP else trail[-1], newer=trail[:-1])


def _trimmed(key: str, value: str) -> str:
    return "=".join(map(str.strip, value.split("=", 1))) if key == "label" else value.strip()
