"""Asking for the jobs that a selector matches, or for their usage, on a server of any release."""

import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta

from runbell.client.arguments import converted
from runbell.client.errors import InvalidRequest, NotFound
from runbell.client.transport import Transport
from runbell.core.api import replies
from runbell.core.job.selector import Selector, When

PAGE_SIZE = 200
USAGE_TIMEOUT = 120.0
"""Longer than the server gives itself, so that a large sum is not begun again while it still runs."""


def selector_of(
    state: str | Iterable[str] | None,
    name: str | None,
    labels: Mapping[str, object] | None,
    cause: str | None,
    owner: str | None,
    queue: str | None,
    since: When | None,
    until: When | None,
) -> Selector:
    if not isinstance(labels or {}, Mapping):
        raise InvalidRequest('labels: not a dict. Write it like {"team": "growth"}.')
    return Selector.parse(
        time.time(),
        state=state,
        name=converted("name", name),
        label=[f"{key}={converted('labels', value)}" for key, value in (labels or {}).items()],
        cause=cause,
        owner=owner,
        queue=queue,
        since=since if isinstance(since, timedelta) else converted("since", since),
        until=until if isinstance(until, timedelta) else converted("until", until),
    )


def usage_of(transport: Transport, selector: Selector, by: object) -> replies.Usage:
    if not isinstance(by, str):
        raise InvalidRequest('by: not text. Give one key, such as "owner" or "label:team".')
    query = selector.query() | {"by": by}
    try:
        return transport.fetch(replies.Usage, "GET", "/v1/usage", query=query, timeout=USAGE_TIMEOUT)
    except NotFound:
        raise InvalidRequest(
            f"The server at {transport.url} is too old to report usage. Upgrade it."
        ) from None


def selected_jobs(transport: Transport, selector: Selector) -> Iterator[replies.Job]:
    """Release 0.1 ignores the filters that it lacks, so each job is checked here too."""
    query = selector.query() | {"page_size": PAGE_SIZE}
    if len(selector.states) > 1 or "held" in selector.states:
        # Release 0.1 reads only one state, and refuses `held`. An empty one makes it send every state.
        query["state"] = ["", *selector.states, ""]
    recent = Selector(since=selector.since)
    while True:
        page = transport.fetch(replies.JobPage, "GET", "/v1/jobs", query=query)
        yield from filter(selector.matches, page["jobs"])
        if not page.get("next_page_token") or not all(map(recent.matches, page["jobs"])):
            return
        query["page_token"] = page["next_page_token"]
