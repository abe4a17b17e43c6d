"""What a scope remembers of its open jobs between ticks, so that it need not read them all.

It is only a cache. A sweep of the records heals it within the hour, and no promise rests on it.
"""

import json
import math
import zlib
from contextlib import suppress
from typing import NamedTuple

from runbell.core.ids import digest
from runbell.core.job.record import Job
from runbell.core.job.remote import Scope
from runbell.core.lifecycle.idleness import judged_ahead
from runbell.core.lifecycle.stage import stage, wake_at
from runbell.core.metrics.ownership import log_directory
from runbell.core.model import Instant, Record
from runbell.handlers.jobs.telemetry.metrics import Share, share_of
from runbell.handlers.records import codec
from runbell.handlers.services import Services, report
from runbell.ports import MAX_BLOB_BYTES, Stale, Unavailable

SWEEP_EVERY = 3600.0
_KEPT_FOR = 86400.0


class Line(NamedTuple):
    """One job. The rest matters only while it is not yet time to wake it."""

    wake_at: Instant = 0
    remote_name: str = ""
    phase: str = ""
    updated_at: Instant | None = None
    started_at: Instant | None = None
    share: Share | None = None
    watched: bool = False
    directory: str | None = None
    """Where its first event file would be, so that looking for one takes no read of the record."""


def line_of(job: Job, now: Instant) -> Line:
    attempt = job.attempts[-1] if job.attempts else None
    if attempt is None or attempt.remote_name is None:
        return Line()
    share = share_of(job, now)
    return Line(
        wake_at(job) if stage(job) == "following" and not judged_ahead(job, now) else 0,
        attempt.remote_name,
        attempt.state,
        attempt.remote_updated_at,
        attempt.started_at,
        share,
        job.watched,
        log_directory(job) if share == "fileless" else None,
    )


class Progress(Record):
    """The lines themselves are the document's blob, which is written only when they change."""

    as_of: Instant
    """Each write from before this is in the lines."""
    swept_to: str = ""
    """The id after which the sweep goes on."""
    owed: float = 0.0
    """The part of a record that the sweep's last share was short by."""


class Summary:
    def __init__(self, services: Services, scope: Scope) -> None:
        # Each format has a summary of its own, so that a line's layout is free to change.
        self._services, self._key = services, f"summary-{codec.FORMAT}-{digest(str(scope))}"
        self._stored = services.store.get("attachments", self._key)
        self.progress: Progress | None = None
        self.lines: dict[str, Line] = {}
        if self._stored:
            with suppress(codec.Unreadable, zlib.error, ValueError, TypeError, AttributeError):
                # The blob is read second, so it is at least as new as `as_of` says.
                progress = codec.decode(Progress, self._stored)
                lines = json.loads(zlib.decompress(services.store.blob("attachments", self._key) or b""))
                self.lines, self.progress = {job_id: Line(*line) for job_id, line in lines.items()}, progress

    def sweep_size(self, now: Instant) -> int:
        """How many records to check now, so that all are checked each hour."""
        assert self.progress
        self.progress.owed, size = math.modf(
            self.progress.owed + len(self.lines) * (now - self.progress.as_of) / SWEEP_EVERY
        )
        return int(size)

    def save(self, lines: dict[str, Line], as_of: Instant) -> None:
        """A summary that is not saved is only out of date, which the next tick makes up for."""
        store, progress = self._services.store, self.progress or Progress(as_of=as_of)
        unchanged = self.progress is not None and lines == self.lines
        blob = None if unchanged else zlib.compress(json.dumps(lines, separators=(",", ":")).encode(), 1)
        row = codec.encode(progress.model_copy(update={"as_of": as_of}), as_of + _KEPT_FOR, blob=blob)
        try:
            if len(lines) < self._services.summary_from or len(blob or b"") > MAX_BLOB_BYTES:
                if self._stored:
                    store.delete("attachments", self._key)
            elif self._stored:
                store.replace_if_unchanged("attachments", self._key, row, self._stored.version)
            else:
                store.create_if_absent("attachments", self._key, row)
        except Stale:
            pass  # Another tick has saved its own.
        except Unavailable as error:
            report("summary.unsaved", error)
