"""Which of the event files in a directory are a job's own.

No file names its job. So a file is a job's own if it was opened while that job ran, and no other job that
is known to use the directory can have written it. Anything less leaves it in doubt, and stops no job.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from runbell.core.ids import digest
from runbell.core.job.record import Attempt, Job
from runbell.core.metrics.series import Source
from runbell.core.metrics.writers import Writer, too_many
from runbell.core.model import Instant, Seconds

CLOCK_SLACK = 2.0
_ADVICE = "Give each job an output directory of its own, with ${RUNBELL_ID} in its name."
_TOO_EARLY = "were opened before this job began to run, or by a machine that was writing there by then"


class File(NamedTuple):
    key: str
    writer: Writer
    source: Source
    updated_at: Instant


class Doubt(NamedTuple):
    rival: str | None = None
    """The other job that may have written the file, if Runbell knows it."""

    def explain(self, directory: str) -> str:
        why = f"may be those of job {self.rival}, which ran at the same time" if self.rival else _TOO_EARLY
        return f"Early stopping leaves out event files in {directory} that {why}. {_ADVICE}"


def log_directory(job: Job, attempt: int | None = None) -> str | None:
    output = (job.placement_of(attempt) if attempt else job.placement).output
    return (
        f"{output.rstrip('/')}/logs/"
        if job.traits.one_program and output and output.startswith("gs://")
        else None
    )


def directory_tag(directory: str) -> str:
    return digest(f"directory {directory}", 16)


def directory_tags(job: Job) -> list[str]:
    """By these, the store finds the jobs that share a log directory."""
    directories = (log_directory(job, number + 1) for number in range(len(job.placements)))
    return sorted({directory_tag(directory) for directory in directories if directory})


def attempt_at(job: Job, time: Instant) -> int:
    return max((attempt.number for attempt in job.attempts if attempt.created_at <= time), default=1)


class Owners:
    """Sorts the files of `job`'s log directory. `others` are the other jobs that name that directory."""

    def __init__(
        self,
        job: Job,
        others: Sequence[Job],
        files: Sequence[File],
        *,
        replicas: Callable[[str], int],
        now: Instant,
        tick: Seconds,
    ) -> None:
        self._job, self._replicas, self._now, self._tick = job, replicas, now, tick
        self._directory = log_directory(job)
        self._known = {other.id for other in others}
        self._running = {
            file.key: [each.id for each in (job, *others) if self._ran_for(each, file)] for file in files
        }
        # Files that were opened while one job at most was running show which machines are whose.
        self._settled: dict[str | None, list[File]] = {}
        for file in files:
            if len(ids := self._running[file.key]) <= 1:
                self._settled.setdefault(ids[0] if ids else None, []).append(file)

        self.own: list[File] = []
        self.doubtful: list[tuple[File, Doubt]] = []
        self.rivals: dict[str, str | None] = {}
        for file in files:
            self._sort(file)

    def crowding(self) -> str | None:
        """Why the job's own files cannot all be so, given the times of the records in them."""
        files = [file for file in self.own if file.writer.host]
        for moment in {file.source.opened_at for file in files}:
            hosts = {
                writer.host
                for _, writer, source, _ in files
                if source.opened_at == moment or source.opened_at < moment < (source.read_to or 0)
            }
            if len(hosts) > 1 and too_many(hosts, self._replicas(self._job.id)):
                return (
                    f"Early stopping is off, since {len(hosts)} machines that cannot all be this job's "
                    f"wrote event files in {self._directory} at the same time. {_ADVICE}"
                )
        return None

    def is_recent(self, file: File) -> bool:
        """Whether it was written to during the latest attempt."""
        return attempt_at(self._job, file.updated_at) == len(self._job.attempts)

    def _sort(self, file: File) -> None:
        ids = self._possible_writers(file)
        rival = next((each for each in ids if each != self._job.id), None)
        if file.source.rival and file.source.rival not in self._known:
            rival = file.source.rival  # Deleting a job does not make its files another's.
        self.rivals[file.key] = rival
        if self._job.id not in ids:
            # A replica may start well before its job counts as running.
            if not rival and self._opened_in_the_queue(file):
                self.doubtful.append((file, Doubt()))
        elif rival or self._ended_before_the_start(file) or self._from_an_outsiders_machine(file):
            self.doubtful.append((file, Doubt(rival)))
        else:
            self.own.append(file)

    def _possible_writers(self, file: File) -> list[str]:
        ids = self._running[file.key]
        if len(ids) <= 1:
            return ids
        same = [
            each
            for each in ids
            if any(file.writer.same_process(other.writer) for other in self._beside(each, file))
        ]
        return same or [each for each in ids if not self._busy_elsewhere(each, file)] or ids

    def _beside(self, job_id: str | None, file: File) -> list[File]:
        """The job's files that one process may have been writing together with this one."""
        live = [
            other
            for other in self._settled.get(job_id, ())
            if other.updated_at >= file.source.opened_at - self._tick
            and other.writer.host == file.writer.host
        ]
        # A process has one file in a folder, so a second one there shows that jobs share a host name.
        return [] if any(other.writer.folder == file.writer.folder for other in live) else live

    def _busy_elsewhere(self, job_id: str, file: File) -> bool:
        """Whether the job's machines were all known, and still writing, when another one opened the file."""
        hosts = {
            other.writer.host
            for other in self._settled.get(job_id, ())
            if other.updated_at > file.source.opened_at + CLOCK_SLACK and other.writer.host
        }
        if not hosts or file.writer.host in (None, *hosts):
            return False
        return too_many([*hosts, file.writer.host], self._replicas(job_id))

    def _from_an_outsiders_machine(self, file: File) -> bool:
        return file.writer.host is not None and any(
            other.writer.pid == file.writer.pid and other.updated_at >= _start(self._attempt_of(file))
            for other in self._beside(None, file)
        )

    def _ended_before_the_start(self, file: File) -> bool:
        """The start may be dated up to a tick late, so only a later write shows whose the file is."""
        return file.source.dated and file.updated_at < _start(self._attempt_of(file)) - CLOCK_SLACK

    def _opened_in_the_queue(self, file: File) -> bool:
        attempt = self._attempt_of(file)
        return attempt.created_at <= file.source.opened_at < _start(attempt) <= file.updated_at

    def _attempt_of(self, file: File) -> Attempt:
        return self._job.attempts[attempt_at(self._job, file.source.opened_at + CLOCK_SLACK) - 1]

    def _ran_for(self, job: Job, file: File) -> bool:
        """Whether the job was running when the file was opened, and had not long ended at its last write."""
        if job.ended_at is not None and file.updated_at > job.ended_at + self._tick:
            return False
        # An undated file counts from a write, which may come a little after the end of its attempt.
        grace = self._tick if job is self._job and not file.source.dated else 0
        for attempt in job.attempts:
            start = attempt.started_at or self._unrecorded_start(job, attempt)
            if start is None or log_directory(job, attempt.number) != self._directory:
                continue
            earliest = max(attempt.created_at, start - self._tick) - CLOCK_SLACK
            if earliest <= file.source.opened_at < (attempt.ended_at or float("inf")) + grace:
                return True
        return False

    def _unrecorded_start(self, job: Job, attempt: Attempt) -> Instant | None:
        if attempt is not job.live:
            return None
        if job is self._job:
            return attempt.created_at
        # A tick brings a scope's records up to date before it reads metrics. Another scope's may be older.
        stale = job.sight.lost_since is not None or job.scope != self._job.scope
        return (job.sight.lost_since or self._now) - self._tick if stale else None


def _start(attempt: Attempt) -> Instant:
    return attempt.started_at or attempt.created_at
