"""What has gone on for too long: `warn` and `limits`, and creates and cancels that do not take."""

from typing import Literal

from runbell.core.duration import format_duration
from runbell.core.job.record import Attempt, Ending, Job
from runbell.core.lifecycle.change import Draft
from runbell.core.lifecycle.ending import ask_to_end
from runbell.core.lifecycle.observations import Heard
from runbell.core.model import Instant, Seconds

DEFERRED_FOR = 1800.0
_Code = Literal["queue", "run", "silence"]
_CHATTY = ("custom", "tuning")
"""The kinds whose logs show that they are alive. One watch may cover others too."""
_WORDS = {
    "queue": ("queue_timeout", "Waited {} to start"),
    "run": ("run_timeout", "Ran for {}"),
    "silence": ("silent", "Logged nothing for {}"),
}


def check_queue(d: Draft) -> None:
    if (attempt := d.job.live) and attempt.started_at is None:
        _check(d, attempt, "queue", d.now - attempt.created_at)


def check_run(d: Draft) -> None:
    if (attempt := d.job.live) and attempt.started_at is not None:
        _check(d, attempt, "run", d.now - attempt.started_at)


def check_silence(d: Draft, heard: Heard) -> None:
    attempt = d.job.live
    if d.job.state != "running" or not attempt or attempt.remote_name != heard.remote_name:
        return
    # The job sets its lines' times, so one from the future must not buy it silence.
    line_at = min(heard.line_at or 0, heard.read_at)
    attempt.heard_at = max(attempt.heard_at or attempt.created_at, line_at)
    _check(d, attempt, "silence", heard.read_at - attempt.heard_at)


def check_deferred(d: Draft, attempt: Attempt, message: str) -> None:
    """A rate limit passes in minutes. One that does not may be some other refusal in its clothes."""
    waited = d.now - attempt.created_at
    if waited >= DEFERRED_FOR and _first_time(attempt, "deferred"):
        d.warn("queue", f"The create call has been turned away for {format_duration(waited)}. {message}")


def check_cancel(d: Draft, patience: Seconds, message: str) -> None:
    attempt, intent = d.job.live, d.job.intent
    if attempt and intent and d.now - intent.at >= patience and _first_time(attempt, "cancel"):
        asked = format_duration(d.now - intent.at)
        d.warn("cancel", f"The job was asked to end {asked} ago, and has not. {message}")


def _first_time(attempt: Attempt, warning: str) -> bool:
    first = warning not in attempt.warned
    attempt.warned += (warning,) * first
    return first


def quiet_since(job: Job, now: Instant) -> Instant | None:
    """When the job was last heard, if that is so long ago that its logs need a look."""
    attempt = job.live
    if job.state != "running" or attempt is None or attempt.heard_at is None or job.kind not in _CHATTY:
        return None
    # After its warning too, so that a job which speaks again no longer shows as silent.
    warn = job.policy.warn.silence
    due = any(
        span is not None and now - attempt.heard_at >= span for span in (warn, job.policy.limits.silence)
    )
    return attempt.heard_at if due else None


def _check(d: Draft, attempt: Attempt, code: _Code, elapsed: Seconds) -> None:
    if d.job.intent is not None:
        return
    cause, words = _WORDS[code]
    warn: Seconds | None = getattr(d.job.policy.warn, code)
    limit: Seconds | None = getattr(d.job.policy.limits, code)
    if warn is not None and elapsed >= warn and _first_time(attempt, code):
        so_far = words.format(format_duration(elapsed))
        d.warn(code, f"{so_far} so far (warn.{code} is {format_duration(warn)}).")
    if limit is not None and elapsed >= limit:
        message = f"{words.format(format_duration(elapsed))}, past limits.{code} of {format_duration(limit)}."
        ask_to_end(d, Ending(state="failed", cause=cause, message=message))
