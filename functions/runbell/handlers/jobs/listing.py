"""Finding the stored jobs that a selector matches."""

import re
from collections.abc import Mapping

from runbell.core.errors import InvalidInput
from runbell.core.job.record import Job
from runbell.handlers.records import codec, job_records
from runbell.handlers.services import Services

MAX_SCANS = 5
"""Pages read for one list with several labels, of which the index knows only one."""


def list_jobs(
    services: Services,
    *,
    state: str | None = None,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    page_token: str | None = None,
    page_size: int = 50,
) -> tuple[list[Job], str | None]:
    """Newest first, with the token of the next page."""
    if page_token and not re.fullmatch(r"\d{20}-[\w-]{1,63}", page_token):
        raise InvalidInput("page_token is not one that this API gave out. Start again without it.")
    wanted = (labels or {}).items()
    tag = job_records.tag(state, name, next(iter(wanted), None))
    jobs: list[Job] = []
    before = page_token or None
    for _ in range(MAX_SCANS):
        found = services.store.tagged_jobs(tag, before=before, limit=page_size + 1)
        for job, stored in codec.readable(Job, found[:page_size]):
            if wanted <= job.labels.items():
                jobs.append(job)
                if len(jobs) == page_size:
                    return jobs, None if stored is found[-1] else stored.order
        if len(found) <= page_size:
            return jobs, None
        before = found[page_size - 1].order
    return jobs, before
