"""A job as the API, the command line and events show it."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from runbell.core.job.record import Attempt, Job
from runbell.core.model import Instant

_CONSOLE = "https://console.cloud.google.com"
_CONSOLE_PATHS = {
    "custom": "agent-platform/locations/{location}/training/{id}",
    "tuning": "agent-platform/locations/{location}/training/{id}",
    "batch": "agent-platform/locations/{location}/batch-predictions/{id}",
    "pipeline": "vertex-ai/locations/{location}/pipelines/runs/{id}",
}


def rfc3339(instant: Instant | None) -> str | None:
    if instant is None:
        return None
    return datetime.fromtimestamp(instant, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def remote_id(remote_name: str) -> str:
    return remote_name.rpartition("/")[2]


def view(job: Job) -> dict[str, Any]:
    remote_name = job.attempts[-1].remote_name if job.attempts else None
    policy = job.policy
    return {
        "id": job.id,
        "name": job.name,
        "kind": job.kind,
        "project": job.project,
        "location": job.placement.location,
        "labels": job.labels,
        "state": job.state,
        "cause": job.cause,
        "message": job.message,
        "exit_code": job.exit_code,
        "log_tail": list(job.log_tail),
        "created_at": rfc3339(job.created_at),
        "started_at": rfc3339(next((a.started_at for a in job.attempts if a.started_at), None)),
        "ended_at": rfc3339(job.ended_at),
        "remote_name": remote_name,
        "output": job.placement.output,
        "links": _links(job, remote_name),
        "metrics": job.metrics,
        "best_trial": job.best_trial,
        "schedule": job.schedule,
        "watched": job.watched,
        "warn": policy.warn.model_dump(exclude_none=True),
        "limits": policy.limits.model_dump(exclude_none=True),
        "early_stopping": policy.early_stopping and policy.early_stopping.model_dump(),
        "notify": None if policy.notify is None else list(policy.notify),
        "history": [{"time": rfc3339(n.time), "state": n.state, "note": n.note} for n in job.history],
        "attempts": [_attempt(job, attempt) for attempt in job.attempts],
    }


def _attempt(job: Job, attempt: Attempt) -> dict[str, Any]:
    placement = job.placement_of(attempt.number)
    return {
        "number": attempt.number,
        "location": placement.location,
        "machine": placement.machine,
        "accelerator": placement.accelerator,
        "remote_name": attempt.remote_name,
        "state": attempt.state,
        "cause": attempt.cause,
        "created_at": rfc3339(attempt.created_at),
        "started_at": rfc3339(attempt.started_at),
        "ended_at": rfc3339(attempt.ended_at),
    }


def log_filter(kind: str, ids: list[str]) -> str:
    """The Cloud Logging query for remote jobs of one kind."""
    resource, label = log_resource(kind)
    quoted = " OR ".join('"' + i.replace("\\", "").replace('"', "") + '"' for i in ids)
    return f'resource.type="{resource}" AND resource.labels.{label}=' + (
        quoted if len(ids) == 1 else f"({quoted})"
    )


def log_resource(kind: str) -> tuple[str, str]:
    """The resource type that a kind logs under, and the label that holds the job's id."""
    if kind == "pipeline":
        return "aiplatform.googleapis.com/PipelineJob", "pipeline_job_id"
    if kind == "batch":
        return "aiplatform.googleapis.com/BatchPredictionJob", "job_id"
    return "ml_job", "job_id"


def console_link(job: Job, attempt: Attempt) -> str | None:
    if attempt.remote_name is None or job.kind not in _CONSOLE_PATHS:
        return None
    location, remote = (
        job.placement_of(attempt.number).location,
        quote(remote_id(attempt.remote_name), safe=""),
    )
    page = _CONSOLE_PATHS[job.kind].format(location=location, id=remote)
    return f"{_CONSOLE}/{page}?project={quote(job.project, safe='')}"


def _links(job: Job, remote_name: str | None) -> dict[str, str | None]:
    links: dict[str, str | None] = {"console": None, "logs": None, "tensorboard": None}
    if remote_name is None or job.kind not in _CONSOLE_PATHS:
        return links
    location, remote = job.placement.location, quote(remote_id(remote_name), safe="")
    project = quote(job.project, safe="")
    links["console"] = console_link(job, job.attempts[-1])
    query = quote(log_filter(job.kind, [remote]), safe="")
    links["logs"] = f"{_CONSOLE}/logs/query;query={query}?project={project}"
    if job.tensorboard:
        experiment = quote(f"{job.tensorboard}/experiments/{remote}".replace("/", "+"), safe="+")
        links["tensorboard"] = f"https://{location}.tensorboard.googleusercontent.com/experiment/{experiment}"
    return links
