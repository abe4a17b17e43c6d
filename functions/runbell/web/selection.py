"""A selector and its place in a list, read from a request's query."""

import re
from typing import NamedTuple

from flask import request
from werkzeug.datastructures import MultiDict

from runbell.core.errors import InvalidInput
from runbell.core.job.selector import Selector, refuse_near_misses


class Selection(NamedTuple):
    selector: Selector
    page_token: str | None
    now: int
    """When the first page was read, in milliseconds. Tokens carry it, so that `since=1h` does not drift."""

    def next_token(self, token: str | None) -> str | None:
        return f"{token}.{self.now}" if token and (self.selector.since or self.selector.until) else token


def read_selection(clock: float, query: "MultiDict[str, str] | None" = None) -> Selection:
    query = request.args if query is None else query
    refuse_near_misses(query)
    token, now = query.get("page_token") or None, int(clock * 1000)
    if pinned := re.fullmatch(r"(.+)\.([0-9]{1,14})", token or ""):
        token, now = pinned[1], int(pinned[2])
    single = ("cause", "owner", "queue", "since", "until")
    for key in single:
        if len(set(query.getlist(key))) > 1:
            raise InvalidInput(f"{key} is given more than once. Give one; only state and label repeat.")
    selector = Selector.parse(
        now / 1000,
        state=query.getlist("state"),
        label=query.getlist("label"),
        **{key: query.get(key) for key in ("name", *single)},
    )
    return Selection(selector, token, now)
