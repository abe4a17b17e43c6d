"""The one function that owns every transition.

A handler loads a record, calls `decide`, writes the result by compare-and-swap, and only then acts.
The action follows from the stored state, so a crash before it only delays it.

Three rules keep a job from being lost or doubled:

- A create call needs a claim, and a claim stands until its outcome is known: the job was seen, the
  backend refused, or the lease ran out and a later search found nothing.
- An attempt ends only when no claim stands and the backend's job is over. So does a job.
- Not seeing a job proves nothing. Only a fresh sight of it can trip a limit.
"""

from runbell.core import diagnosis
from runbell.core.duration import format_duration
from runbell.core.errors import Conflict
from runbell.core.job import event
from runbell.core.job.record import Abandoned, Attempt, Claim, Ending, Job, State
from runbell.core.job.remote import Remote
from runbell.core.lifecycle import experiment, start_time, thresholds
from runbell.core.lifecycle import observations as o
from runbell.core.lifecycle.change import Draft
from runbell.core.lifecycle.ending import ask_to_end, end_attempt, may_retry
from runbell.core.lifecycle.states import WAITING
from runbell.core.masking import mask_within
from runbell.core.model import Instant
from runbell.core.text import one_line

MAX_CLAIMS = 5
"""Unclear creates in one attempt, before it counts as an internal failure."""
UNREACHABLE_QUIET = 3600.0
"""A backend that comes and goes gets one warning in this long."""

_REPORTED: dict[str, State] = {
    "queued": "queued",
    "running": "running",
    "paused": "paused",
    "cancelling": "cancelling",
}


def begin(job: Job, now: Instant, timing: o.Timing) -> Job:
    """A new record, with its first event."""
    draft = Draft(job, now, timing)
    draft.announce()
    return draft.job


def decide(job: Job, observation: o.Observation, now: Instant, timing: o.Timing) -> o.Decision:
    """Never changes `job`. Raises UserError only for something that a user asked for."""
    draft = Draft(job, now, timing)
    action = _apply(draft, observation)
    return o.Decision(job if draft.job == job else draft.job, action)


def _apply(d: Draft, observation: o.Observation) -> o.Action | None:
    job = d.job
    match observation:
        case o.Seen(remote, evidence):
            return _seen(d, remote, evidence)
        case o.SeenUnlinked(remote, reason):
            action = _seen(d, remote, None)
            experiment.unlinked(d, reason)
            return action
        case o.RunClosed():
            experiment.closed(d, observation)
            return None
        case o.Claiming(token):
            return _claim(d, token)
        case o.Published(sequences):
            job.outbox = tuple(unsent for unsent in job.outbox if unsent.sequence not in sequences)
            return None
        case o.NoTwins():
            if job.twins_until is not None and d.now >= job.twins_until:
                job.abandoned, job.twins_until = (), None
            return None
        case o.Deleting():
            if not job.terminal:
                raise Conflict(f"Job {job.id} is still {job.state}. Cancel it first, or wait for it to end.")
            job.deleted, job.log_tail, job.history, job.metrics, job.message = True, (), (), {}, None
            return None
        case o.PolicyChanged(change):
            if job.terminal:
                raise Conflict(f"Job {job.id} has ended ({job.state}), so there is nothing left to change.")
            if (policy := change(job.policy)) != job.policy:
                if job.live and policy.early_stopping != job.policy.early_stopping:
                    job.live.warned = tuple(code for code in job.live.warned if code != "metric")
                job.policy = policy
                d.note("settings updated")
            return None
        case o.RunOpened():
            experiment.opened(d, observation)
        case _ if job.terminal:
            pass
        case o.Measured():
            _measured(d, observation)
        case o.EndAsked(ending):
            job.final = True
            ask_to_end(d, ending)
        case o.Tick():
            if _can_claim(job):
                job.unseen_since = None
                thresholds.check_queue(d)
        case o.CreateRefused(token, cause, message):
            if attempt := _holder(job, token):
                attempt.claim = None
                end_attempt(d, _intended(job) or diagnosis.refusal(cause, message))
        case o.CancelFailed(remote_name, message):
            if job.live and job.live.remote_name == remote_name:
                thresholds.check_cancel(d, d.timing.settle, message)
        case o.CreateDeferred(token, message):
            if attempt := _holder(job, token):
                thresholds.check_deferred(d, attempt, message)
                job.launch_at = d.now + d.timing.tick / 2
                _release(d, attempt)
        case o.TokenNotFound(token, searched_at):
            _not_found(d, token, searched_at)
        case o.Missing(remote_name):
            _missing(d, remote_name)
        case o.Unreachable(message):
            _unreachable(d, message)
        case o.Heard():
            thresholds.check_silence(d, observation)
    return _next(d)


def _next(d: Draft) -> o.Action | None:
    """What the stored state calls for."""
    job, attempt = d.job, d.job.live
    if job.intent and attempt and attempt.remote_name and attempt.end_seen_at is None:
        return o.Cancel(job.scope, attempt.remote_name)
    if _can_claim(job) and d.now >= (job.launch_at or 0):
        return o.OpenRun() if job.experiment and job.run_state == "unopened" else o.Launch()
    return o.CloseRun() if job.run_to_close else None


def _can_claim(job: Job) -> bool:
    attempt = job.live
    return job.state in WAITING and (attempt is None or not (attempt.claim or attempt.remote_name))


def _holder(job: Job, token: str | None) -> Attempt | None:
    attempt = job.live
    return attempt if attempt and attempt.claim and attempt.claim.token == token else None


def _intended(job: Job) -> Ending | None:
    return job.intent.ending if job.intent else None


# Launching


def _claim(d: Draft, token: str) -> o.Action | None:
    job = d.job
    if _next(d) != o.Launch():
        return None
    if job.live is None:
        job.attempts = (*job.attempts, Attempt(number=len(job.attempts) + 1, created_at=d.now))
    lease_until = d.now + d.timing.call_timeout + d.timing.settle
    job.attempts[-1].claim = Claim(token=token, lease_until=lease_until)
    job.launch_at = None
    return o.Create(token)


def _release(d: Draft, attempt: Attempt) -> None:
    attempt.claim = None
    if ending := _intended(d.job):
        end_attempt(d, ending)
    else:
        thresholds.check_queue(d)


def _not_found(d: Draft, token: str, searched_at: Instant) -> None:
    job = d.job
    attempt = _holder(job, token)
    if attempt is None or attempt.claim is None:
        return
    job.unseen_since = None
    if searched_at < attempt.claim.lease_until:
        return
    given_up = Abandoned(token=token, location=job.placement.location, attempt=attempt.number)
    job.abandoned = (*job.abandoned, given_up)
    if job.intent is None and sum(a.attempt == attempt.number for a in job.abandoned) >= MAX_CLAIMS:
        attempt.claim = None
        message = (
            f"{MAX_CLAIMS} calls to create the job got no clear answer and made no job. Try again later."
        )
        end_attempt(d, Ending(state="failed", cause="internal", message=message))
    else:
        d.note("the create call made no job")
        _release(d, attempt)


def _twin(d: Draft, remote: Remote, given_up: Abandoned) -> o.Action | None:
    if not given_up.reported:
        reported = given_up.model_copy(update={"reported": True})
        d.job.abandoned = tuple(reported if a is given_up else a for a in d.job.abandoned)
        outcome = "It has already ended" if remote.ended else "It is being cancelled"
        d.warn("twin", f"A create call that had seemed lost made a second job, {remote.name}. {outcome}.")
    return None if remote.ended else o.Cancel(d.job.scope_in(given_up.location), remote.name)


# Following


def _seen(d: Draft, remote: Remote, evidence: o.Evidence | None) -> o.Action | None:
    job = d.job
    for given_up in job.abandoned:
        if given_up.token == remote.token:
            return _twin(d, remote, given_up)
    attempt = job.live
    if attempt is None:
        return None
    if _holder(job, remote.token):
        attempt.claim, attempt.remote_name = None, remote.name
    if attempt.remote_name != remote.name:
        return None
    job.unseen_since = attempt.missing_since = None
    if remote.ended:
        attempt.started_at = start_time.at_end(job, attempt, remote, d.timing.tick)
        return _remote_ended(d, attempt, remote, evidence)
    older = remote.updated_at is not None and remote.updated_at < (attempt.remote_updated_at or 0)
    if not older and attempt.end_seen_at is None:
        _follow(d, attempt, remote)
    return _next(d)


def _follow(d: Draft, attempt: Attempt, remote: Remote) -> None:
    job = d.job
    # A state that we do not know changes nothing, beyond showing that the job exists.
    state = _REPORTED.get(remote.phase) or ("queued" if attempt.state == "accepted" else attempt.state)
    attempt.started_at = start_time.while_live(job, attempt, remote, d.now, d.timing.tick)
    if state == "queued" and attempt.started_at is None:
        # The next change to this time is the best sign of when the job began to run.
        attempt.remote_updated_at = remote.updated_at or attempt.remote_updated_at
    if state != attempt.state:
        if state == "running":
            attempt.heard_at = d.now if attempt.heard_at else attempt.started_at
        attempt.state, attempt.remote_updated_at = state, remote.updated_at
    if job.intent is not None:
        if state != "cancelling":  # Later than a cancel that fails, which can say why.
            thresholds.check_cancel(d, 2 * d.timing.settle + d.timing.tick, "The backend ignores it.")
        return
    if state != job.state:
        job.cause, job.message, job.exit_code, job.log_tail = None, None, None, ()
        d.enter(state)
    if remote.phase == "queued":
        thresholds.check_queue(d)
    if state != "cancelling":
        thresholds.check_run(d)


def _remote_ended(d: Draft, attempt: Attempt, remote: Remote, evidence: o.Evidence | None) -> o.Action | None:
    job = d.job
    intent = job.intent
    # Success wins the race with a cancel, and so does a failure that came before it.
    beaten = remote.phase == "succeeded" or (
        intent is not None and remote.phase != "cancelled" and (remote.ended_at or d.now + 1) <= intent.at
    )
    intended = None if beaten else _intended(job)
    own_failure = remote.phase == "failed" and not intended
    # Vertex AI writes the error about a minute after the state.
    if own_failure and not remote.error and job.kind != "submarine" and _may_wait(d, attempt, remote):
        return None
    if evidence is None:
        return o.Gather(remote)
    if evidence.measured:
        job.metrics, job.metrics_step = evidence.measured.latest, evidence.measured.step
    ending = diagnosis.diagnose(job, remote, evidence)
    # Only the logs tell a CUDA out-of-memory from a bug, so they are worth a wait if that decides a retry.
    undecided = evidence.unread and ending.cause == "user_code" and may_retry(job, "out_of_memory")
    if own_failure and undecided and _may_wait(d, attempt, remote):
        return None
    if attempt.started_at is None and start_time.proves_a_run(ending.state, ending.cause):
        attempt.started_at = remote.started_at
    if intended:
        # A stop is a kind of success, and has nothing to explain.
        ending = intended.model_copy(
            update={"log_tail": () if intended.state == "stopped" else ending.log_tail}
        )
    job.best_trial = mask_within(remote.best_trial, evidence.secrets)
    end_attempt(d, ending, at=remote.ended_at)
    return _next(d)


def _may_wait(d: Draft, attempt: Attempt, remote: Remote) -> bool:
    attempt.end_seen_at = attempt.end_seen_at or d.now
    return d.now - min(attempt.end_seen_at, remote.ended_at or d.now) < d.timing.settle


def _measured(d: Draft, news: o.Measured) -> None:
    job, attempt = d.job, d.job.live
    if attempt is None or attempt.number != news.attempt or news.rule != job.policy.early_stopping:
        return
    job.metrics_mark = news.mark
    if news.latest and (news.latest, news.step) != (job.metrics, job.metrics_step):
        job.metrics, job.metrics_step = news.latest, news.step
        d.emit(event.METRICS, step=news.step)
    if news.warning and "metric" not in attempt.warned:
        attempt.warned += ("metric",)
        d.warn("metric", news.warning)
    if news.verdict:
        ask_to_end(d, news.verdict)


def _missing(d: Draft, remote_name: str) -> None:
    attempt = d.job.live
    if attempt is None or attempt.remote_name != remote_name:
        return
    d.job.unseen_since = None
    attempt.missing_since = attempt.missing_since or d.now
    if d.now - attempt.missing_since > d.timing.settle:
        message = f"The backend no longer has {remote_name}. It was deleted before its ending was seen."
        vanished = Ending(state="failed", cause="vanished", message=one_line(message))
        end_attempt(d, _intended(d.job) or vanished)


def _unreachable(d: Draft, message: str) -> None:
    job = d.job
    job.unseen_since = job.unseen_since or d.now
    warned = job.unseen_warned_at
    fresh = warned is None or (warned < job.unseen_since and d.now - warned >= UNREACHABLE_QUIET)
    if fresh and d.now - job.unseen_since >= d.timing.settle:
        job.unseen_warned_at = d.now
        span = format_duration(d.now - job.unseen_since)
        d.warn("unreachable", f"The job has been out of sight for {span}, and is left as it is. {message}")
