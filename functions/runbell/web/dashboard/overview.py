"""What the dashboard's first page shows, at a cost that does not grow with the number of jobs."""

from dataclasses import dataclass

from runbell.core import replies
from runbell.core.job.record import Job
from runbell.core.job.selector import Selector
from runbell.handlers.health.report import health
from runbell.handlers.jobs import listing
from runbell.handlers.records import job_records
from runbell.handlers.schedules import schedules
from runbell.handlers.services import Services

PAGE_SIZE = 25
MAX_ATTENTION = 5
MAX_SCHEDULES = 12
MAX_COUNT = 1000
"""As far as one read counts."""
COUNTED = (job_records.ATTENTION, "running", "queued", "failed", "succeeded", None)


@dataclass(frozen=True)
class Filters:
    state: str | None = None
    name: str | None = None
    label: tuple[str, str] | None = None
    page_token: str | None = None


@dataclass(frozen=True)
class Overview:
    counts: dict[str | None, int]
    """By state, among the jobs with the filters' name and label."""
    attention: list[Job]
    jobs: list[Job]
    next_page_token: str | None
    schedules: list[replies.Schedule]
    schedule_count: int
    health: replies.Health


def overview(services: Services, filters: Filters) -> Overview:
    def count(state: str | None) -> int:
        return services.store.count_tagged_jobs(
            job_records.tag(state, filters.name, filters.label), limit=MAX_COUNT
        )

    def page(state: str | None, size: int) -> tuple[list[Job], str | None]:
        labels = dict([filters.label] if filters.label else [])
        selector = Selector(states=(state,) if state else (), name=filters.name, labels=labels)
        return listing.list_jobs(services, selector, page_token=filters.page_token, page_size=size)

    listed, token = page(filters.state, PAGE_SIZE)
    counts = dict(zip(COUNTED, services.side_by_side(count, list(COUNTED), len(COUNTED)), strict=True))
    leads = counts[job_records.ATTENTION] and not (filters.state or filters.page_token)
    saved = sorted(schedules.load_all(services), key=lambda each: (not each.overdue, each.paused))
    return Overview(
        counts=counts,
        attention=page(job_records.ATTENTION, MAX_ATTENTION)[0] if leads else [],
        jobs=listed,
        next_page_token=token,
        schedules=services.side_by_side(
            lambda each: schedules.view(services, each), saved[:MAX_SCHEDULES], 8
        ),
        schedule_count=len(saved),
        health=health(services),
    )
