"""A scope's open records during one pass.

Most jobs run on unchanged. Decoded, ten thousand of them would take 100 MB and keep the garbage collector
busy, so such a job rests as its stored text until something wakes it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from runbell.core.job.record import Job
from runbell.core.job.remote import Remote, Scope
from runbell.core.lifecycle import start_time
from runbell.core.lifecycle.launching import can_claim
from runbell.core.lifecycle.stage import stage, wake_at
from runbell.core.model import Instant
from runbell.core.problems import Problem
from runbell.handlers.jobs.metrics import Share, share_of
from runbell.handlers.records import codec
from runbell.handlers.records.job_records import Entry
from runbell.handlers.services import Services
from runbell.ports import Stored


class _Resting(NamedTuple):
    stored: Stored
    remote_name: str
    phase: str
    updated_at: Instant | None
    started_at: Instant | None
    share: Share | None


class OpenJobs:
    def __init__(self, services: Services, scope: Scope, problems: list[Problem]) -> None:
        self.entries: dict[str, Entry] = {}
        """The jobs that are awake."""
        self.watched: set[str] = set()
        """The remote names of those that were started elsewhere."""
        self._clock = services.clock
        self._resting: dict[str, _Resting] = {}
        for job, stored in codec.readable(Job, services.store.open_jobs(str(scope)), problems):
            if job.watched:
                self.watched.add(job.attempts[0].remote_name or "")
            if resting := _rest(services, job, stored):
                self._resting[job.id] = resting
            else:
                self.entries[job.id] = Entry(job, stored.version)
        self.ended_before = [job for job in self.awake() if job.terminal]
        self.waiting_before = [job for job in self.awake() if can_claim(job)]
        """These two are as the pass found them, so that no step repeats what an earlier one just tried."""

    def __len__(self) -> int:
        return len(self.entries) + len(self._resting)

    def awake(self) -> list[Job]:
        return [entry.job for entry in self.entries.values()]

    def any_unfinished(self) -> bool:
        return bool(self._resting) or any(not job.terminal for job in self.awake())

    def measurable(self, share: Share) -> set[str]:
        resting = {job_id for job_id, resting in self._resting.items() if resting.share == share}
        return resting | {job.id for job in self.awake() if share_of(job, self._clock()) == share}

    def wake(self, job_id: str) -> Job:
        if resting := self._resting.pop(job_id, None):
            self.entries[job_id] = Entry(codec.decode(Job, resting.stored), resting.stored.version)
        return self.entries[job_id].job

    def wake_changed(self, listed: dict[str, Remote]) -> None:
        for job_id in list(self._changed(listed)):
            self.wake(job_id)

    def _changed(self, listed: dict[str, Remote]) -> Iterator[str]:
        for job_id, (_, remote_name, phase, updated_at, started_at, _) in self._resting.items():
            remote = listed.get(remote_name)
            if remote is None or remote.phase != phase or start_time.has_news(remote, updated_at, started_at):
                yield job_id


def _rest(services: Services, job: Job, stored: Stored) -> _Resting | None:
    attempt, now = job.live, services.clock()
    if stage(job) != "following" or wake_at(job) <= now or not (attempt and attempt.remote_name):
        return None
    return _Resting(
        stored,
        attempt.remote_name,
        attempt.state,
        attempt.remote_updated_at,
        attempt.started_at,
        share_of(job, now),
    )
