"""Doing what the lifecycle asks for, and reporting what that showed."""

from collections.abc import Callable
from typing import TypeVar

from runbell.core.diagnosis import blamed_replica
from runbell.core.job.record import Job
from runbell.core.job.remote import Remote
from runbell.core.job.view import console_link
from runbell.core.lifecycle import experiment
from runbell.core.lifecycle import observations as o
from runbell.core.masking import mask
from runbell.handlers.jobs.call_budget import Budget
from runbell.handlers.jobs.metrics import measure
from runbell.handlers.records import job_records
from runbell.handlers.records.stored_request import load_spec
from runbell.handlers.services import Services, report
from runbell.ports import LogSource, Marks, Refused, Throttled, Unavailable

T = TypeVar("T")

LAST_METRICS_WAIT = 5.0


def act(services: Services, job: Job, action: o.Action, budget: Budget) -> o.Observation | None:
    match action:
        case o.Launch():
            return o.Claiming(services.new_token()) if budget.may_launch(job.scope.location) else None
        case o.Create(token):
            return _create(services, job, token, budget)
        case o.Gather(remote):
            if remote.phase == "failed" and not remote.error and job.kind != "submarine":
                # The wait for the error's text is over, but this sight of the job may be from before that.
                if not budget.take_call():
                    return None
                remote = services.backends[job.kind].get(job.scope, remote.name) or remote
            return o.Seen(remote, _gather(services, job, remote, budget))
        case o.Cancel():
            return _cancel(services, job, action, budget)
        case o.OpenRun():
            return _open_run(services, job, budget)
        case o.CloseRun():
            return _close_run(services, job, budget)


def _create(services: Services, job: Job, token: str, budget: Budget) -> o.Observation:
    attempt, timing = job.attempts[-1], services.timing
    try:
        spec = load_spec(services, job.id)
    except Unavailable as error:
        report("create.deferred", error, job=job.id)
        return o.CreateDeferred(token, str(error))
    body = spec.bodies[job.variant(attempt.number)]
    claimed_at = attempt.claim.lease_until - timing.call_timeout - timing.settle if attempt.claim else 0

    def send(*, linked: bool) -> Remote:
        # After a stall, the job would have too little of the lease left to show up in, and get a twin.
        if services.clock() - claimed_at > min(timing.settle, max(timing.settle / 4, 5)):
            raise Throttled("The claim is too old to use.")
        marks = Marks(job.id, attempt.number, token)
        return services.backends[job.kind].create(job.scope, experiment.told(job, body, linked=linked), marks)

    try:
        try:
            return o.Seen(send(linked=True))
        except Refused as refusal:
            if job.run_names is None or refusal.cause == "quota":
                raise
            return o.SeenUnlinked(send(linked=False), mask(str(refusal), spec.secrets))
    except Refused as refusal:
        return o.CreateRefused(token, refusal.cause, mask(str(refusal), spec.secrets))
    except Throttled as error:
        budget.create_failed(job.scope.location, error)
        return o.CreateDeferred(token, mask(str(error), spec.secrets))
    except Unavailable as error:
        budget.create_failed(job.scope.location, error)
        message = mask(str(error), spec.secrets)
        report("create.unclear", Unavailable(message), job=job.id)
        return o.Unreachable(message)


def _cancel(services: Services, job: Job, action: o.Cancel, budget: Budget) -> o.Observation | None:
    if not budget.take_call():
        return None
    try:
        remote = services.backends[job.kind].cancel(action.scope, action.remote_name)
    except Unavailable as error:
        budget.call_failed(error)
        report("cancel.failed", error, job=job.id)
        return o.CancelFailed(action.remote_name, str(error))
    return o.Seen(remote) if remote else None


def _gather(services: Services, job: Job, remote: Remote, budget: Budget) -> o.Evidence:
    attempt = job.attempts[-1]
    ran = attempt.started_at is not None or remote.phase == "succeeded"
    deadline = services.clock() + LAST_METRICS_WAIT
    measured = None
    if ran or remote.phase == "failed":  # Only its logs may show that a short job ran.
        measured, _ = extra(services, job, budget, "metrics", lambda: measure(services, job, deadline))
    # Submarine's logs go with its pods, and reading their tail is what saves them.
    explain = remote.phase != "succeeded" or job.kind == "submarine"
    if not explain and remote.best_trial is None:
        return o.Evidence(measured=measured)
    try:
        secrets = load_spec(services, job.id).secrets
    except job_records.Unreadable:
        secrets = []
    lines, fault = None, None
    # Where a batch job logs is not known, so a read would spend quota and show nothing.
    if explain and job.kind != "batch" and (ran or remote.phase != "cancelled"):
        source = _log_source(job, remote)
        logs = services.logs
        lines, fault = extra(services, job, budget, "logs", lambda: logs[source.scope.kind].tail(source))
    return o.Evidence(lines or (), secrets, measured, fault is not None)


def _log_source(job: Job, remote: Remote) -> LogSource:
    """A pipeline's own log holds only its changes of state. A task's output is under the job that ran it."""
    scope, name = job.scope, remote.name
    if remote.failed_task and remote.failed_task.remote_name:
        scope, name = scope._replace(kind="custom"), remote.failed_task.remote_name
    return LogSource(scope, name, job.attempts[-1].created_at, blamed_replica(remote))


def _open_run(services: Services, job: Job, budget: Budget) -> o.Observation:
    experiments, wanted, home = services.experiments, job.experiment, job.scope_in(job.placements[0].location)
    assert experiments and wanted
    return o.RunOpened(*extra(services, job, budget, "experiment", lambda: experiments.open(home, wanted)))


def _close_run(services: Services, job: Job, budget: Budget) -> o.Observation:
    experiments, wanted, home = services.experiments, job.experiment, job.scope_in(job.placements[0].location)
    assert experiments and wanted
    remotes = {a.remote_name: console_link(job, a) for a in job.attempts if a.remote_name}
    _, fault = extra(
        services, job, budget, "experiment", lambda: experiments.close(home, wanted, job.state, remotes)
    )
    return o.RunClosed(fault)


def extra(
    services: Services, job: Job, budget: Budget, what: str, call: Callable[[], T]
) -> tuple[T | None, str | None]:
    """The result, or the fault, of a call that must never hold a job back."""
    if what in budget.slow:
        return None, budget.slow[what]
    started = services.clock()
    try:
        return call(), None
    except Exception as error:
        report(f"{what}.failed", error, job=job.id)
        fault = (
            str(error) if isinstance(error, Unavailable) else f"A fault of its own ({type(error).__name__})."
        )
        # A quick refusal may be about this job alone, but a service that hangs would hang for the next.
        if services.clock() - started >= min(services.timing.call_timeout / 2, 2):
            budget.slow[what] = fault
        return None, fault
