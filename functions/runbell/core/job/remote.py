"""What a backend says about one of its jobs, in words that all backends share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from runbell.core.job.request import Body
from runbell.core.kinds import Kind
from runbell.core.model import Instant

Phase = Literal[
    "queued",
    "running",
    "paused",
    "cancelling",
    "succeeded",
    "failed",
    "cancelled",
    "expired",
    "partial",
    "unknown",
]
ENDED_PHASES = frozenset({"succeeded", "failed", "cancelled", "expired", "partial"})


class Scope(NamedTuple):
    """The jobs that one list call covers. The kind implies the backend."""

    kind: Kind
    project: str
    location: str

    def __str__(self) -> str:
        return "/".join(self)


class FailedTask(NamedTuple):
    """The step that made a pipeline fail."""

    name: str
    error: str
    error_code: int = 0


@dataclass(slots=True)
class Remote:
    name: str
    phase: Phase
    updated_at: Instant | None = None
    created_at: Instant | None = None
    started_at: Instant | None = None
    ended_at: Instant | None = None
    error: str = ""
    """Long and untrusted: it may quote whatever the job printed."""
    error_code: int = 0
    """A gRPC status code, or 0 if the backend gave none."""
    failed_task: FailedTask | None = None
    inner_job: tuple[Kind, str] | None = None
    """The job that ran its program, or its failed task, and so has the log."""
    deployment: str | None = None
    token: str | None = None
    """These two are marks that Runbell put on the job, if it made it."""
    labels: Mapping[str, str] = field(default_factory=dict)
    body: Body | None = None
    """The whole job. Lists of unfinished jobs leave it out."""
    best_trial: dict[str, Any] | None = None

    @property
    def ended(self) -> bool:
        return self.phase in ENDED_PHASES


def remote_id(remote_name: str) -> str:
    return remote_name.rpartition("/")[2]


class Sample(NamedTuple):
    """How busy a job's accelerators were, from 0 to 1."""

    time: Instant
    value: float


class LogLine(NamedTuple):
    time: Instant | None
    replica: str
    text: str
    stderr: bool = False
    """False also where the backend does not tell the streams apart."""
