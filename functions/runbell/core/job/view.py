"""A job as the API, the command line and events show it."""

from datetime import UTC, datetime
from typing import Any

from runbell.core.job.record import Attempt, Job
from runbell.core.model import Instant
from runbell.core.rules import Rules


def rfc3339(instant: Instant | None) -> str | None:
    if instant is None:
        return None
    return datetime.fromtimestamp(instant, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def view(job: Job, rules: Rules) -> dict[str, Any]:
    policy, outcome = job.policy, job.outcome
    links = rules.dialect(job).links(job, job.attempts[-1]) if job.attempts else {}
    return {
        "id": job.id,
        "name": job.name,
        "kind": job.kind,
        "project": job.project,
        "location": job.placement.location,
        "labels": job.labels,
        "state": job.state,
        "cause": outcome.cause,
        "message": outcome.message,
        "exit_code": outcome.exit_code,
        "log_tail": list(outcome.log_tail),
        "created_at": rfc3339(job.created_at),
        "started_at": rfc3339(next((a.started_at for a in job.attempts if a.started_at), None)),
        "ended_at": rfc3339(job.ended_at),
        "remote_name": job.attempts[-1].remote_name if job.attempts else None,
        "output": job.placement.output,
        "links": dict.fromkeys(("console", "logs", "tensorboard")) | links,
        "metrics": job.results.metrics,
        "best_trial": job.results.best_trial,
        "schedule": job.schedule,
        "watched": job.watched,
        "warn": policy.warn.model_dump(exclude_none=True),
        "limits": policy.limits.model_dump(exclude_none=True),
        "early_stopping": policy.early_stopping and policy.early_stopping.model_dump(),
        "notify": None if policy.notify is None else list(policy.notify),
        "history": [{"time": rfc3339(n.time), "state": n.state, "note": n.note} for n in job.journal.history],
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
