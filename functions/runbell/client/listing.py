"""Paging through the jobs that a selector matches, on a server of any release."""

from collections.abc import Iterator

from runbell.client.transport import Transport
from runbell.core import replies
from runbell.core.job.selector import Selector

PAGE_SIZE = 200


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
