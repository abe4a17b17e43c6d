"""Following the logs of jobs that print their metrics.

A job's place in its log is stored with its curves, in one compare-and-swap, so no line counts twice.
"""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import Field

from runbell.core.job.record import Job
from runbell.core.metrics.printed import CONTEXT_WORDS, LineReader, Memory
from runbell.core.metrics.series import Curves, Point
from runbell.core.model import Instant, Record, Seconds
from runbell.handlers.jobs.telemetry.log_directory import LONGEST_RUN
from runbell.handlers.records import codec
from runbell.handlers.services import Services
from runbell.ports import LogPage, LogSource, Stale, Stored

AT_ONCE = 80
"""How many jobs share a read. Their places in their logs fit one filter."""


class Printed(Record):
    """What one attempt has printed so far."""

    attempt: int
    cursor: str = ""
    behind: bool = True
    """The last read did not reach the end of the log."""
    memory: Memory = Field(default_factory=Memory)
    curves: Curves = Field(default_factory=Curves)


def lag(services: Services) -> Seconds:
    """How long lines are given to reach the log, and to fall into order there."""
    return min(10.0, services.timing.tick / 6)


def load(services: Services, job: Job) -> Printed | None:
    """As stored, which may be by an earlier attempt."""
    stored = services.store.get("attachments", key(job)) if job.policy.printed_metrics else None
    return codec.decode(Printed, stored) if stored else None


def catch_up(services: Services, jobs: Sequence[Job], deadline: Instant, *, last: bool) -> dict[str, Printed]:
    """Reads on in the logs of up to AT_ONCE jobs of one scope. By id, those that it stored.

    The `last` read, at an attempt's end, gives the final values even if it must skip lines to reach them.
    """
    rows = {row.key: row for row in services.store.get_many("attachments", [key(job) for job in jobs])}
    known = {row.key: printed for printed, row in codec.readable(Printed, rows.values())}
    reading: dict[LogSource, tuple[Job, Printed]] = {}
    for job in jobs:
        attempt, printed = job.attempts[-1], current(job, known.get(key(job)))
        unreadable = key(job) in rows and key(job) not in known
        if attempt.remote_name and printed.attempt == attempt.number and not unreadable:
            reading[LogSource(job.scope, attempt.remote_name, attempt.created_at)] = job, printed
    if not reading:
        return {}
    pages = services.logs[jobs[0].kind].search(
        {source: printed.cursor for source, (_, printed) in reading.items()},
        sorted({name for job in jobs for name in job.policy.printed_metrics or ()}.union(CONTEXT_WORDS)),
        until=None if last else services.clock() - lag(services),
        deadline=deadline,
    )

    def take(source: LogSource) -> bool:
        (job, printed), page = reading[source], pages[source]
        if not last and (page.cursor, page.more) == (printed.cursor, printed.behind):
            return True
        if not last and services.clock() >= deadline:
            return False
        _add(job, printed, page, services.clock(), last=last)
        return _save(services, job, printed, rows.get(key(job)))

    taken = zip(pages, services.side_by_side(take, list(pages), 8), strict=True)
    return {reading[source][0].id: reading[source][1] for source, stored in taken if stored}


def key(job: Job) -> str:
    return f"printed-{job.id}-{job.nonce}"


def current(job: Job, stored: Printed | None) -> Printed:
    """A new attempt starts afresh."""
    number = job.attempts[-1].number
    return stored if stored and stored.attempt >= number else Printed(attempt=number)


def _add(job: Job, printed: Printed, page: LogPage, now: Instant, *, last: bool) -> None:
    reader = LineReader(job.policy.printed_metrics or (), printed.memory)
    readings = [reading for line in page.lines for reading in reader.read(line.text)]
    readings += reader.finish() if last and not page.more else []
    # Curves order points by time. The log's own order is the true one, so they all get the same.
    now = max([now, *(series.time or 0 for series in printed.curves.series.values())])
    printed.curves.add((Point(name, step, now, value) for name, step, value in readings), printed.attempt)
    printed.cursor, printed.behind = page.cursor, page.more


def _save(services: Services, job: Job, printed: Printed, stored: Stored | None) -> bool:
    """False if another instance has read the same lines."""
    row = codec.encode(printed, services.clock() + services.settings.retention + LONGEST_RUN)
    with suppress(Stale):
        if stored is None:
            services.store.create_if_absent("attachments", key(job), row)
        else:
            services.store.replace_if_unchanged("attachments", key(job), row, stored.version)
        return True
    return False
