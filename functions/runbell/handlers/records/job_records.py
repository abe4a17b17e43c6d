"""How records are laid out in the store, and found again."""

import json
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from runbell.core.errors import NotFound
from runbell.core.ids import digest, is_id
from runbell.core.job.attention import troubles
from runbell.core.job.record import Job
from runbell.core.job.view import remote_id
from runbell.core.lifecycle import start_time
from runbell.core.metrics.ownership import directory_tags
from runbell.core.model import Instant, Model
from runbell.handlers.services import Services, report
from runbell.ports import Row, Stored, Unavailable

FORMAT = 1
UNFINISHED = "unfinished"
ATTENTION = "attention"

M = TypeVar("M", bound=Model)


class Unreadable(Unavailable):
    """A damaged record, or one from a newer release. It is never rewritten."""


class Entry(NamedTuple):
    job: Job
    version: object


def decode(model: type[M], stored: Stored) -> M:
    if stored.format > FORMAT:
        raise Unreadable(f"Record {stored.key} is in format {stored.format}, from a newer Runbell. Upgrade.")
    try:
        record = model.model_validate_json(stored.data)
    except ValidationError:
        raise Unreadable(f"Record {stored.key} is damaged, or from a newer Runbell.") from None
    if isinstance(record, Job):
        start_time.mend(record)
    return record


def readable(
    model: type[M], documents: Iterator[Stored] | list[Stored], skipped: list[str] | None = None
) -> Iterator[tuple[M, Stored]]:
    for stored in documents:
        try:
            yield decode(model, stored), stored
        except Unreadable as error:
            report("record.unreadable", error, key=stored.key)
            if skipped is not None:
                skipped.append(str(error))


def plain_row(record: Model, expires_at: Instant | None = None, *, blob: bytes | None = None) -> Row:
    return Row(record.model_dump_json(exclude_none=True), FORMAT, expires_at=expires_at, blob=blob)


def load(services: Services, job_id: str) -> Entry | None:
    stored = services.store.get("jobs", job_id) if is_id(job_id) else None
    return Entry(decode(Job, stored), stored.version) if stored else None


def load_if_readable(services: Services, job_id: str) -> Entry | None:
    try:
        return load(services, job_id)
    except Unreadable:
        return None


def require(services: Services, job_id: str) -> Entry:
    entry = load(services, job_id)
    if entry is None or entry.job.deleted:
        raise NotFound(f"There is no job {json.dumps(job_id[:100])}. `runbell list` shows the ids.")
    return entry


def job_row(services: Services, job: Job, blob: bytes | None = None) -> Row:
    return Row(
        data=job.model_dump_json(exclude_none=True),
        format=FORMAT,
        scope=str(job.scope) if job.open else None,
        tags=() if job.deleted else _tags(job),
        order=f"{round(job.created_at * 1e6):020d}-{job.id}",
        expires_at=None if job.open else services.clock() + services.settings.retention,
        blob=b"" if job.deleted else blob,
    )


def tag(state: str | None = None, name: str | None = None, label: tuple[str, str] | None = None) -> str:
    """Each mix of filters has its own tag, so one index serves them all."""
    return digest(json.dumps([state, name, label]), 16)


def remote_tag(remote: str) -> str:
    return digest(json.dumps(["remote", remote_id(remote)]), 16)


def _tags(job: Job) -> list[str]:
    states: list[str | None] = [None, job.state] if job.terminal else [None, job.state, UNFINISHED]
    if troubles(job):
        states.append(ATTENTION)
    tags = [tag(*mix) for mix in product(states, [None, job.name], [None, *job.labels.items()])]
    if job.live and job.live.remote_name:
        tags.append(remote_tag(job.live.remote_name))
    return tags + directory_tags(job)
