"""One collection's jobs in one project and region, indexed so that a page reads few that it skips."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator

from runbell.emulator.http import filters
from runbell.emulator.world.job import Job


class Index:
    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self._by_state: dict[str | int, list[int]] = {}
        self._by_value: dict[tuple[str, str], list[int]] = {}
        self._last_created = 0
        self._in_time_order = True  # This holds until a clock goes backwards.

    def add(self, job: Job) -> None:
        self._in_time_order &= job.created >= self._last_created
        self._last_created = job.created
        self._jobs[job.sequence] = job
        insort(self._by_state.setdefault(job.state, []), job.sequence)
        for key in _values(job):
            insort(self._by_value.setdefault(key, []), job.sequence)

    def remove(self, job: Job) -> None:
        del self._jobs[job.sequence]
        _drop(self._by_state[job.state], job)
        for key in _values(job):
            _drop(self._by_value[key], job)

    def state_changed(self, job: Job, before: str | int) -> None:
        _drop(self._by_state[before], job)
        insort(self._by_state.setdefault(job.state, []), job.sequence)

    def find(self, wanted: filters.Filter, before: int) -> Iterator[Job]:
        """Matching jobs with a sequence number below `before`, newest first."""
        tests = {
            state: filters.predicate(filters.All([]) if rest is True else rest)
            for state in self._by_state
            if (rest := filters.given(wanted, "state", state)) is not False
        }
        choices = [[self._by_state[state] for state in tests]]
        for name, values in filters.required(wanted).items():
            if name == "display_name" or name.startswith("labels."):
                choices.append([self._by_value.get((name, value), []) for value in values])
        fewest = min(choices, key=lambda lists: sum(map(len, lists)))
        earliest = filters.earliest(wanted, "create_time") if self._in_time_order else 0
        for sequence in heapq.merge(*(_down_from(numbers, before) for numbers in fewest), reverse=True):
            job = self._jobs[sequence]
            if job.created < earliest:
                return
            if (test := tests.get(job.state)) and test(job):
                yield job


def _values(job: Job) -> list[tuple[str, str]]:
    labels = [(f"labels.{key}", value) for key, value in job.labels.items()]
    return [("display_name", job.display_name), *labels]


def _drop(numbers: list[int], job: Job) -> None:
    del numbers[bisect_left(numbers, job.sequence)]


def _down_from(numbers: list[int], before: int) -> Iterator[int]:
    return (numbers[place] for place in reversed(range(bisect_left(numbers, before))))
