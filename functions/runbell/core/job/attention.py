"""Why an unfinished job needs a look.

The record alone decides, with no clock, so that what is stored beside it stays true until the next write.
"""

from typing import NamedTuple

from runbell.core.job.record import Attempt, Job, Note
from runbell.core.lifecycle.change import WARNING_NOTE
from runbell.core.lifecycle.decisions import UNREACHABLE_QUIET
from runbell.core.model import Instant


class Trouble(NamedTuple):
    code: str
    """`retrying`, or a warning's code."""
    message: str
    at: Instant


def troubles(job: Job) -> list[Trouble]:
    if job.terminal:
        return []
    found = [_unreachable(job), _retrying(job)]
    if attempt := job.live:
        found += [_stuck(job, attempt, mark) for mark in attempt.warned]
        found += [_threshold(job, attempt, code) for code in attempt.warned]
    return [trouble for trouble in found if trouble]


def _unreachable(job: Job) -> Trouble | None:
    since, warned = job.unseen_since, job.unseen_warned_at
    # One failed look is no trouble, unless it follows an outage too closely to get a warning of its own.
    if since is None or warned is None or since - warned >= UNREACHABLE_QUIET:
        return None
    note = _warning(job, "out of sight")
    return Trouble("unreachable", _words(note) or "The job is out of sight.", since)


def _retrying(job: Job) -> Trouble | None:
    if job.state != "retrying":
        return None
    ended = max((attempt.ended_at or 0 for attempt in job.attempts), default=0)
    return Trouble("retrying", job.message or "The last attempt failed.", ended or job.created_at)


def _stuck(job: Job, attempt: Attempt, mark: str) -> Trouble | None:
    if mark == "cancel":
        code, note = "cancel", _warning(job, "was asked to end")
    elif mark == "metric" and job.policy.early_stopping:
        if job.policy.early_stopping.metric in job.metrics:
            return None
        code, note = "metric", _warning(job, job.policy.early_stopping.metric)
    elif mark == "deferred" and attempt.remote_name is None:
        code, note = "queue", _warning(job, "has been turned away")
    else:
        return None
    return Trouble(code, _words(note), note.time if note else attempt.created_at)


def _threshold(job: Job, attempt: Attempt, code: str) -> Trouble | None:
    """A warning stands until its clock stops or starts again, or its threshold is raised past it."""
    counting_from = {
        "queue": attempt.created_at if attempt.started_at is None else None,
        "run": attempt.started_at,
        "silence": attempt.heard_at if attempt.state == "running" else None,
    }.get(code)
    threshold = getattr(job.policy.warn, code, None)
    if counting_from is None or threshold is None:
        return None
    note = _warning(job, f"(warn.{code} is ")
    if note and note.time - counting_from < threshold:
        return None
    return Trouble(code, _words(note) or f"Past warn.{code}.", note.time if note else counting_from)


def _warning(job: Job, words: str) -> Note | None:
    """The latest with these words, unless the history's cap has dropped it."""
    warnings = (entry for entry in reversed(job.history) if (entry.note or "").startswith(WARNING_NOTE))
    return next((entry for entry in warnings if words in (entry.note or "")), None)


def _words(entry: Note | None) -> str:
    return (entry.note or "").removeprefix(WARNING_NOTE) if entry else ""
