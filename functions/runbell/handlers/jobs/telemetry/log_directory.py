"""One look at a job's log directory: whose each event file is, and what is new in the job's own."""

import time
from contextlib import ExitStack
from functools import cache
from itertools import groupby

from runbell import formats
from runbell.core.ids import digest
from runbell.core.job.record import Job
from runbell.core.metrics.ownership import Doubt, File, Owners, attempt_at, directory_tag
from runbell.core.metrics.reading_allowance import FREE_BYTES, POINT_BYTES, PORTION_BYTES, holding
from runbell.core.metrics.series import MAX_SERIES, Curves, Origin, Point, Source
from runbell.core.metrics.writers import carries_on, writer_of
from runbell.core.model import Instant
from runbell.handlers.records import codec
from runbell.handlers.records.stored_request import load_request
from runbell.handlers.services import Services
from runbell.ports import EventFile

MAX_READS = 16
"""For one job, beyond the one that each file gets. A longer file is caught up over several ticks."""
MAX_ENDS, END_BYTES, _ENDS_WAIT = 8, 64 * 1024, 2.0
MAX_SHARING = 50
"""How many of the newest jobs with the same directory are considered."""
LONGEST_RUN = 30 * 86400.0
_FIRST_REAL_TIME = 1e9
_HOUR = 3600.0
_MANY = 10_000


class LogDirectory:
    """Brings `curves` up to date with the listed files."""

    def __init__(
        self,
        services: Services,
        job: Job,
        directory: str,
        listed: list[EventFile],
        curves: Curves,
        deadline: Instant,
        *,
        last: bool,
    ) -> None:
        self._services, self._job, self._directory, self._deadline = services, job, directory, deadline
        self._listed = {digest(directory + file.path): file for file in listed}
        self._first_reads: dict[str, tuple[list[Point], int]] = {}
        self._spare_reads = MAX_READS
        self._machine_time = time.time()
        self._clock_gap = abs(services.clock() - self._machine_time)
        self.caught_up = True
        """Whether the end of every file was reached."""

        self._last, self._free = last, FREE_BYTES
        self._portion: int | None = None
        """What is left of it. None until the free bytes have proved too few."""
        with ExitStack() as self._held:
            self._sort_files(curves)
            self._update(curves)
            self._first_reads.clear()

    def add_ends(self, curves: Curves) -> None:
        """Jumps to the last values of the files that are behind. Do not save the gap that this leaves."""
        behind = [file for file in self.used if curves.offsets.get(file.key, 0) < self._listed[file.key].size]
        points: list[Point] = []
        for file in behind[::-1][:MAX_ENDS]:
            if self._services.clock() < self._deadline + _ENDS_WAIT:
                start = max(curves.offsets.get(file.key, 0), self._listed[file.key].size - END_BYTES)
                points += self._placed(self._fetch(file.key, start)[0], file)
        self._add(points, curves)

    def _sort_files(self, curves: Curves) -> None:
        services, job = self._services, self._job
        self.files = self._dated(curves.sources or {})
        self._owners = owners = Owners(
            job,
            self._other_jobs() if self.files else [],
            self.files,
            replicas=cache(self._replicas),
            now=services.clock(),
            tick=services.timing.tick,
        )
        self._doubts = [(file, doubt) for file, doubt in owners.doubtful if owners.is_recent(file)]
        self.only_doubtful = bool(self._doubts) and not any(map(owners.is_recent, owners.own))
        """With no file that is surely the job's, the doubtful ones are shown, but must not be judged."""
        self.used = owners.own + [file for file, _ in self._doubts if self.only_doubtful]

    def crowding(self) -> str | None:
        return self._owners.crowding()

    def doubt(self, *, written_since: Instant) -> Doubt | None:
        return next((doubt for file, doubt in self._doubts if file.updated_at >= written_since), None)

    def _dated(self, known: dict[str, Source]) -> list[File]:
        files = []
        for key, listed in self._listed.items():
            writer = writer_of(listed.path)
            if source := known.get(key) or self._date(key, writer.time):
                files.append(File(key, writer, source, listed.updated_at))
        return sorted(files, key=lambda file: (file.source.opened_at, file.writer.time, file.writer.serial))

    def _date(self, key: str, named: Instant) -> Source | None:
        """By the file's name, or else by its first point. None if that cannot be read in this look."""
        updated_at = self._listed[key].updated_at
        times = [named]
        if not self._is_real(named) or named < updated_at - LONGEST_RUN:
            if not self._may_read(key, 0):
                return None
            self._first_reads[key] = self._read(key, 0)
            times = [point.time for point in self._first_reads[key][0][:1] if self._is_real(point.time)]
        return Source(opened_at=min([updated_at, *times]), dated=bool(times))

    def _is_real(self, instant: Instant) -> bool:
        # Under `runbell.testing`, a real writer stamps this machine's time, while Runbell keeps another.
        on_another_clock = abs(instant - self._machine_time) < _HOUR < self._clock_gap
        return instant >= _FIRST_REAL_TIME and not on_another_clock

    def _other_jobs(self) -> list[Job]:
        found = self._services.store.tagged_jobs(
            directory_tag(self._directory), before=None, limit=MAX_SHARING
        )
        return [job for job, _ in codec.readable(Job, [row for row in found if row.key != self._job.id])]

    def _replicas(self, job_id: str) -> int:
        try:
            bodies = load_request(self._services, job_id).bodies
        except codec.Unreadable:
            # Another job is taken to be large, which leaves its possible files in doubt.
            own = self._job.placements if job_id == self._job.id else ()
            return max((placement.replicas or _MANY for placement in own), default=_MANY)
        return max(formats.placement_of(self._job.kind, "", body).replicas or 1 for body in bodies)

    def _update(self, curves: Curves) -> None:
        rule = self._job.policy.early_stopping
        wanted = rule.metric if rule else None
        doubted = {key for key, source in (curves.sources or {}).items() if source.doubtful}
        left_out = (doubted | {file.key for file in self.files}) - {file.key for file in self.used}
        turned_away = len(curves.series) >= MAX_SERIES and wanted not in (None, curves.wanted, *curves.series)
        # Points do not say which file they came from, so taking one file out means reading the rest again.
        if self.files and (curves.sources is None or left_out & curves.offsets.keys() or turned_away):
            curves.offsets, curves.series = {}, {}
            for file in self.files:
                file.source.read_to = None
        doubtful = {file.key for file, _ in self._owners.doubtful}
        for key, _, source, _ in self.files:
            source.rival, source.doubtful = self._owners.rivals[key], key in doubtful
        if self.files:
            curves.sources, curves.wanted = {file.key: file.source for file in self.files}, wanted
            curves.offsets = {key: offset for key, offset in curves.offsets.items() if key in self._listed}
        self._add(self._new_points(curves.offsets), curves)

    def _add(self, points: list[Point], curves: Curves) -> None:
        job, rule = self._job, self._job.policy.early_stopping
        points.sort(key=lambda point: point.time)
        retried = len(job.attempts) > 1
        for attempt, its_points in groupby(points, key=lambda p: attempt_at(job, p.time) if retried else 1):
            curves.add(its_points, attempt, rule.metric if rule else None)

    def _new_points(self, offsets: dict[str, int]) -> list[Point]:
        points: list[Point] = []
        behind: list[File] = []
        # The file that is furthest behind goes first, so a deadline does not always fall on the same ones.
        for file in sorted(self.used, key=lambda file: file.source.read_to or file.source.opened_at):
            # A restart can only be understood after what came before it.
            if any(other.updated_at < file.source.opened_at for other in behind):
                continue
            found, finished = self._read_on(file.key, offsets)
            points += self._placed(found, file)
            if not finished:
                behind.append(file)
        return points

    def _read_on(self, key: str, offsets: dict[str, int]) -> tuple[list[Point], bool]:
        """Moves the file's offset on. Also says whether it reached the end."""
        points: list[Point] = []
        size, offset = self._listed[key].size, offsets.get(key, 0)
        first = offset = 0 if offset > size else offset  # It was replaced by a shorter one.
        while offset < size:
            self._spare_reads -= offset != first
            read = self._first_reads.get(key) if offset == 0 else None
            if read is None and (
                (self._spare_reads < 0 and offset != first) or not self._may_read(key, offset)
            ):
                self.caught_up = False
                return points, False
            found, moved_to = read or self._read(key, offset)
            if moved_to == offset:
                break  # The last record is half written.
            points += found
            offset = offsets[key] = moved_to
        return points, True

    def _placed(self, points: list[Point], file: File) -> list[Point]:
        """Gives each point its origin, and a time within the life of its file."""
        if not points:
            return []
        source = file.source
        earlier = (other.writer for other in self.files[: self.files.index(file)])
        # The time in a name is rounded down to a second.
        origin = Origin(file.key, source.opened_at + source.dated, not carries_on(file.writer, earlier))
        read_to = source.read_to or source.opened_at
        for index, (name, step, stamped, value, _) in enumerate(points):
            written = min(stamped, file.updated_at) if self._is_real(stamped) else file.updated_at
            read_to = max(written, read_to)
            points[index] = Point(name, step, read_to, value, origin)  # In place, to hold one copy.
        source.read_to = read_to
        return points

    def _read(self, key: str, offset: int) -> tuple[list[Point], int]:
        points, moved_to = self._fetch(key, offset)
        if self._is_free(key, offset):
            self._free -= moved_to - offset
        else:
            # Images and the like are passed over, mostly without being fetched, so they count for little.
            spent = max(min((moved_to - offset) // 8, PORTION_BYTES // 16), len(points) * POINT_BYTES)
            self._portion = (self._portion or 0) - spent
        return points, moved_to

    def _fetch(self, key: str, offset: int) -> tuple[list[Point], int]:
        assert self._services.metrics
        return self._services.metrics.read(self._directory, self._listed[key], offset)

    def _is_free(self, key: str, offset: int) -> bool:
        return self._listed[key].size - offset <= self._free

    def _may_read(self, key: str, offset: int) -> bool:
        in_time = self._services.clock() < self._deadline
        allowed = in_time and (self._is_free(key, offset) or self._has_portion())
        self.caught_up &= allowed
        return allowed

    def _has_portion(self) -> bool:
        if self._portion is None:
            assert self._services.metrics
            allowance, now = self._services.metrics.allowance, self._services.clock()
            held = self._held.enter_context(holding(allowance.parsing, self._deadline - now))
            tick, last = int(self._services.clock() // self._services.timing.tick), self._last
            self._portion = PORTION_BYTES if held and allowance.take(self._job.id, tick, last=last) else 0
            self._held.callback(lambda: allowance.give_back(max(self._portion or 0, 0), tick, last=last))
        return self._portion > 0
