"""Following one job to its end, through short outages and within the log service's quota."""

import math
import time
from collections.abc import Generator, Iterator
from typing import Literal, cast

from runbell.client.errors import RunbellError, Transient
from runbell.client.transport import READ_TIMEOUT, Json, Transport, job_path
from runbell.core import replies

FIRST_POLL, SLOWEST_POLL = 0.2, 2.0
LOG_INTERVAL = 3.0
"""Cloud Logging allows a whole project 60 reads a minute."""
LOG_TIMEOUT = 15.0
LAST_LOG_TRIES = 3
LONGEST_OUTAGE = 120.0

_FINISHED = ("succeeded", "stopped", "cancelled", "failed")
_UNFINISHED = ("accepted", "held", "queued", "running", "paused", "cancelling", "retrying")

Update = (
    tuple[Literal["job"], replies.Job]
    | tuple[Literal["line"], replies.LogLine]
    | tuple[Literal["trouble"], RunbellError]
)


def is_finished(job: Json) -> bool:
    """A state from a later release counts as an ending if the job has an end time."""
    state = job.get("state")
    return state in _FINISHED or (state not in _UNFINISHED and bool(job.get("ended_at")))


class Follower:
    """Keeps its place, so `updates` can be left and called again with no line lost."""

    def __init__(
        self, transport: Transport, job: replies.Job, *, logs: bool, replica: str | None = None
    ) -> None:
        self.job = job
        self.log_interval = LOG_INTERVAL
        self.log_error: RunbellError | None = None
        """Why the latest read of the logs failed, if it did."""
        self._transport = transport
        self._path = job_path(job["id"])
        self._logs = logs
        self._query = {"replica": replica, "cursor": None}
        self._logs_due = 0.0
        self._deadline = math.inf

    def updates(self, timeout: float | None = None) -> Iterator[Update]:
        """Ends with the finished job. Raises TimeoutError, or Unavailable after a long outage."""
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        pause = FIRST_POLL
        while not is_finished(self.job):
            yield "job", self.job
            if self._logs and time.monotonic() >= self._logs_due:
                yield from self._read_logs()
            self._sleep(pause)
            pause = min(pause * 1.25, SLOWEST_POLL)
            self.job = yield from self._read_job()
        self._deadline = math.inf
        if self._logs:
            yield from self._read_last_logs()
        yield "job", self.job

    def _read_job(self) -> Generator[Update, None, replies.Job]:
        last_answer = time.monotonic()
        while True:
            try:
                return cast(
                    replies.Job, self._transport.once("GET", self._path, timeout=self._within(READ_TIMEOUT))
                )
            except Transient as error:
                if error.retry_after is not None:
                    last_answer = time.monotonic()
                elif time.monotonic() - last_answer > LONGEST_OUTAGE:
                    raise
                yield "trouble", error
                self._sleep(error.retry_after or SLOWEST_POLL / 2)

    def _read_logs(self) -> Iterator[Update]:
        """Reads until the deadline or the last line. A failure is reported, and never ends the following."""
        pause, more = self.log_interval, True
        try:
            while more and time.monotonic() < self._deadline:
                page = self._transport.once(
                    "GET", f"{self._path}/logs", query=self._query, timeout=self._within(LOG_TIMEOUT)
                )
                yield from (("line", line) for line in page["lines"])
                self._query["cursor"], more = page["cursor"], page["more"]
            self.log_error = None
        except RunbellError as error:
            self.log_error = error
            if isinstance(error, Transient):
                pause = max(pause, error.retry_after or 0)
            yield "trouble", error
        self._logs_due = time.monotonic() + pause

    def _read_last_logs(self) -> Iterator[Update]:
        for _ in range(LAST_LOG_TRIES):
            time.sleep(max(0, self._logs_due - time.monotonic()))
            yield from self._read_logs()
            if not isinstance(self.log_error, Transient):
                return

    def _within(self, seconds: float) -> float:
        # The look that is made at the deadline still needs time to be answered.
        return min(seconds, max(self._deadline - time.monotonic(), 2.0))

    def _sleep(self, seconds: float) -> None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError(f"Job {self.job['id']} has not ended yet. It was last {self.job['state']}.")
        time.sleep(min(seconds, left))
