"""Bringing a queue's ledger and its jobs' records into agreement, after a crash or as time passes."""

from functools import partial

from runbell.core.job.record import Job
from runbell.core.lifecycle import observations as o
from runbell.core.model import Instant
from runbell.core.problems import Problem
from runbell.core.queues.ledger import Ledger, Queue
from runbell.handlers.jobs.advance import advance, start_admitted
from runbell.handlers.jobs.call_budget import CallBudget
from runbell.handlers.records import codec, job_records, ledgers
from runbell.handlers.services import Services, report

BATCH = 100


def reconcile(services: Services, name: str, deadline: Instant) -> list[Problem]:
    """Returns a problem for each record that it could not read."""
    problems: list[Problem] = []
    budget, seen = CallBudget(services.clock, deadline), set[str]()
    while budget.in_time:
        ledger, now = ledgers.load(services, name)[0], services.clock()
        if ledger.queue.has_budget_news(now):
            ledger = ledgers.change(services, name, lambda _: None)[0]
        due: dict[str, tuple[str, o.Observation]] = {
            token: (ledger.queue.places[token].job_id, o.Admitted(token))
            for token in ledger.queue.unchecked(now)
        }
        for token, waiter in sorted(
            ledger.waiters.items(), key=lambda each: (-each[1].priority, each[1].age)
        ):
            if ledger.queue.deleted or waiter.wake_at <= now:
                due[token] = waiter.job_id, o.Evicted(token) if ledger.queue.deleted else o.Tick()
        batch = [token for token in due if token not in seen][:BATCH]
        if not batch:
            _publish_outbox(services, ledger.queue)
            break
        seen.update(batch)
        found: dict[str, Job | None] = {}
        for token in batch:
            try:
                if budget.in_time:
                    found[token] = _tell(services, token, *due[token], budget)
            except codec.Unreadable as error:  # It is left out of `found`, and so keeps its place.
                report("record.unreadable", error, key=due[token][0])
                problems.append(Problem("place", f"{error} It keeps its place in the queue {name}."))
        start_admitted(services, ledgers.change(services, name, partial(_agree, found, now))[1], budget)
    return problems


def _publish_outbox(services: Services, queue: Queue) -> None:
    def clear(ledger: Ledger) -> None:
        ledger.queue.outbox = tuple(each for each in ledger.queue.outbox if each not in queue.outbox)

    if queue.outbox:
        services.publish_events(queue.outbox)
        ledgers.change(services, queue.settings.name, clear)


def _tell(services: Services, token: str, job_id: str, news: o.Observation, budget: CallBudget) -> Job | None:
    entry = job_records.load(services, job_id)
    return entry and (advance(services, entry, news, budget) if _holds(entry.job, token) else entry).job


def _agree(found: dict[str, Job | None], now: Instant, ledger: Ledger) -> None:
    for token, job in found.items():
        if job is None or not _holds(job, token):
            returned = job.queueing.to_return if job else ()
            ledger.leave(token, next((each.meter for each in returned if each.token == token), None))
        elif token in ledger.waiters or token in ledger.queue.places:
            ledger.join(job)
            if (
                (place := ledger.queue.places.get(token))
                and job.queueing.ticket
                and job.queueing.ticket.admitted
            ):
                place.checked_at = now


def _holds(job: Job, token: str) -> bool:
    return job.queueing.ticket is not None and job.queueing.ticket.token == token
