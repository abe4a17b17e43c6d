"""What the dashboard's first page shows, at a cost that does not grow with the number of jobs."""

from contextlib import suppress
from dataclasses import dataclass, replace

from runbell.core.api import replies
from runbell.core.job.record import Job
from runbell.core.job.selector import ENDED, LIVE, Selector
from runbell.core.model import Instant
from runbell.handlers.health.report import health
from runbell.handlers.jobs import listing
from runbell.handlers.queues.queues import views_of
from runbell.handlers.records import codec, job_records
from runbell.handlers.records.job_records import ATTENTION
from runbell.handlers.schedules import schedules
from runbell.handlers.services import Services
from runbell.web.dashboard.filters import Filters
from runbell.web.selection import Selection

PAGE_SIZE = 25
MAX_ATTENTION = 5
MAX_SCHEDULES = 12
MAX_COUNT = 1000
"""As far as one read counts."""
_USUAL_STATES = ("running", "queued", "held", "failed", "succeeded")
"""These have a tile even when no job is in them."""
_STATES = tuple(dict.fromkeys((*_USUAL_STATES, *LIVE, *ENDED)))
_END_OF_TIME = listing.edge(10**19)


@dataclass(frozen=True)
class Overview:
    counts: dict[str, int]
    """By state, among the jobs that the other filters select. Empty if the store cannot count by those."""
    attention_count: int
    attention: list[Job]
    jobs: list[tuple[Job, replies.Job]]
    next_page_token: str | None
    searched_to: Instant | None
    """How far back the search went, if it stopped before it had filled the page."""
    schedules: list[replies.Schedule]
    schedule_count: int
    overdue_count: int
    gone: set[str]
    """The schedules' last runs that have no page any more."""
    health: replies.Health


def overview(services: Services, filters: Filters, asked: Selection) -> Overview:
    selector, now = asked.selector, services.clock()
    listed, token = listing.list_jobs(
        services, selector, page_token=asked.page_token, page_size=PAGE_SIZE, in_id=filters.in_id
    )
    cut_short = token and len(listed) < PAGE_SIZE
    # A whole id finds its job however old that is, so it is put first, and left out where a scan meets it.
    listed = [job for job in listed if job.id != filters.in_id]
    named = None if asked.page_token else job_records.load(services, filters.in_id)
    if named and not named.job.deleted and listing.selects(selector, named.job):
        listed.insert(0, named.job)

    counts = {} if filters.in_id else _counts(services, selector)
    attention: list[Job] = []
    if counts.get(ATTENTION, 1) and not (selector.states or asked.page_token or filters.in_id):
        troubled = replace(selector, states=(ATTENTION,))
        attention = listing.list_jobs(services, troubled, page_size=MAX_ATTENTION)[0]
    saved = sorted(schedules.load_all(services), key=lambda each: (not each.is_late(now), each.paused))
    shown = services.side_by_side(lambda each: schedules.view(services, each), saved[:MAX_SCHEDULES], 8)
    return Overview(
        counts={
            state: n for state, n in counts.items() if state != ATTENTION and (n or state in _USUAL_STATES)
        },
        attention_count=counts.get(ATTENTION, 0),
        attention=attention,
        jobs=list(zip(listed, views_of(services, listed), strict=True)),
        next_page_token=asked.next_token(token),
        searched_to=int(token[:20]) / 1e6 if token and cut_short else None,
        schedules=shown,
        schedule_count=len(saved),
        overdue_count=sum(each["overdue"] for each in shown)
        + sum(each.is_late(now) for each in saved[MAX_SCHEDULES:]),
        gone=gone(services, [each["last_run"]["job_id"] for each in shown if each["last_run"]]),
        health=health(services),
    )


def gone(services: Services, job_ids: list[str]) -> set[str]:
    """Those that were deleted or have expired, to which a link would lead nowhere."""

    def is_gone(job_id: str) -> bool:
        with suppress(codec.Unreadable):  # Its page says what is wrong.
            entry = job_records.load(services, job_id)
            return entry is None or entry.job.deleted
        return False

    return {
        job_id
        for job_id, lost in zip(job_ids, services.side_by_side(is_gone, job_ids, 8), strict=True)
        if lost
    }


def _counts(services: Services, selector: Selector) -> dict[str, int]:
    """A tag holds a state, a name and one label. To count by more than that would take reading every job."""
    if selector.cause or selector.owner or selector.queue or len(selector.labels) > 1:
        return {}
    label, (oldest, newest) = next(iter(selector.labels.items()), None), listing.orders_of(selector)
    between = (oldest, newest or _END_OF_TIME) if selector.since or selector.until else None

    def count(state: str) -> int:
        tag = job_records.tag(state, selector.name, label)
        return services.store.count_tagged_jobs(tag, limit=MAX_COUNT, between=between)

    states = [ATTENTION, *_STATES]
    return dict(zip(states, services.side_by_side(count, states, len(states)), strict=True))
