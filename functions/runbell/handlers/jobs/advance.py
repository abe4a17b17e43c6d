"""Moves one job forward: decide, write, act, and again with what the action showed."""

from runbell.core.lifecycle import observations as o
from runbell.core.lifecycle.change import MAX_OUTBOX_BYTES
from runbell.core.lifecycle.decisions import decide
from runbell.handlers.jobs.actions import act
from runbell.handlers.jobs.call_budget import CallBudget
from runbell.handlers.records import job_records
from runbell.handlers.records.job_records import Entry
from runbell.handlers.records.ledgers import Admitted
from runbell.handlers.services import Services, report
from runbell.ports import Stale, Unavailable

MAX_RACES = 20
START_OTHERS_FOR = 15.0
MAX_STEPS = 100
"""Enough for ten attempts that each fail at once. The next tick carries on from wherever this stops."""


def apply(
    services: Services, entry: Entry, observation: o.Observation, request: bytes | None = None
) -> tuple[Entry, o.Action | None]:
    """Decides and writes. The loser of a race reloads and decides again."""
    for _ in range(MAX_RACES):
        job, action = decide(entry.job, observation, services.clock(), services.rules)
        if job is entry.job and request is None:
            return entry, action
        try:
            row = job_records.job_row(services, job, request)
            return Entry(job, services.store.replace_if_unchanged("jobs", job.id, row, entry.version)), action
        except Stale:
            fresh = job_records.load(services, job.id)
            if fresh is None or fresh.job.nonce != job.nonce:
                return entry, None
            entry = fresh
    raise Unavailable(f"Job {entry.job.id} is being changed by too many others at once.")


def advance(
    services: Services, entry: Entry, observation: o.Observation, budget: CallBudget | None = None
) -> Entry:
    """Raises only if the observation itself could not be stored. What follows it, a tick can finish."""
    budget, admitted = budget or CallBudget(services.clock), Admitted()
    entry = _advance(services, entry, observation, budget, admitted)
    start_admitted(services, admitted, budget)
    return entry


def start_admitted(services: Services, admitted: Admitted, budget: CallBudget) -> None:
    """Starts the jobs that a queue has let through. A tick starts those that this does not get to."""
    deadline = min(budget.deadline, services.clock() + START_OTHERS_FOR)
    while admitted and services.clock() < deadline:
        job_id, token = admitted.pop(0)
        try:
            if entry := job_records.load(services, job_id):
                _advance(services, entry, o.Admitted(token), budget, admitted)
        except Unavailable as error:
            report("job.interrupted", error, job=job_id)


def _advance(
    services: Services, entry: Entry, observation: o.Observation, budget: CallBudget, admitted: Admitted
) -> Entry:
    entry, action = apply(services, entry, observation)
    try:
        for _ in range(MAX_STEPS):
            if _must_flush_before(action, entry):
                entry = flush(services, entry)
            shown = act(services, entry.job, action, budget, admitted) if action else None
            if shown is None:
                break
            entry, following = apply(services, entry, shown)
            action = None if following == action and isinstance(action, o.Cancel) else following
    except Unavailable as error:
        report("job.interrupted", error, job=entry.job.id)
    return flush(services, entry)


def _must_flush_before(action: o.Action | None, entry: Entry) -> bool:
    """An ending goes out before its follow-ups, and a filling outbox before its cap drops anything."""
    if action is None or isinstance(action, o.Create | o.Upload):  # A claim must be used at once.
        return False
    size = sum(len(unsent.data) for unsent in entry.job.journal.outbox)
    return isinstance(action, o.FollowUp) or size > MAX_OUTBOX_BYTES / 4


def flush(services: Services, entry: Entry) -> Entry:
    """A failure leaves the outbox for the next tick."""
    try:
        return publish_outbox(services, entry)
    except Unavailable as error:
        report("outbox.kept", error, job=entry.job.id)
        return entry


def publish_outbox(services: Services, entry: Entry) -> Entry:
    """Publishes the outbox, then clears it. Raises Unavailable."""
    outbox = entry.job.journal.outbox
    if not outbox:
        return entry
    services.publish_events(unsent.data for unsent in outbox)
    return apply(services, entry, o.Published(frozenset(unsent.sequence for unsent in outbox)))[0]
