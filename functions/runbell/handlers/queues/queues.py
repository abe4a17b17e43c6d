"""What people do with queues, and where their held jobs stand."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import islice

from runbell import formats
from runbell.core.api import replies
from runbell.core.errors import NotFound
from runbell.core.job.record import Job
from runbell.core.job.view import hold_view
from runbell.core.job.view import view as job_view
from runbell.core.model import Instant
from runbell.core.queues.ledger import Ledger, Place, Queue, Waiter, use_of
from runbell.core.queues.queue import QueueSettings
from runbell.handlers.jobs import submit
from runbell.handlers.queues.reconcile import reconcile
from runbell.handlers.records import codec, job_records, ledgers
from runbell.handlers.services import Services, report
from runbell.ports import Unavailable

WAITERS_SHOWN = 20
FIRST_LOOK = 10.0
"""Seconds that a change to a queue spends on the jobs that it frees. Ticks do the rest."""


def save(services: Services, name: str, document: formats.Document) -> tuple[replies.Queue, bool]:
    """Returns the queue as users see it, and whether it is new."""
    now = datetime.fromtimestamp(services.clock(), UTC)
    settings = formats.read_queue(document, submit.context(services, name, now), name)
    if ledgers.create(services, Queue(format=2, settings=settings)):
        return show(services, name), True
    was_deleted = False

    def replace(ledger: Ledger) -> None:
        nonlocal was_deleted
        queue, was_deleted = ledger.queue, ledger.queue.deleted
        if (queue.settings.share and queue.settings.share.by) != (settings.share and settings.share.by):
            ledger.forget_shares()
        queue.settings, queue.paused, queue.deleted = settings, queue.paused and not was_deleted, False

    _change(services, name, replace)
    return show(services, name), was_deleted


def show(services: Services, name: str) -> replies.Queue:
    """The queue, with the jobs that have its places and the first that wait."""
    ledger = ledgers.load(services, name)[0]
    if ledger.queue.deleted:
        raise ledgers.missing(name)

    def entry(each: Place | Waiter) -> replies.Place:
        return {"id": each.job_id, "share": each.share or None, "accelerators": each.accelerators}

    waiting: list[replies.Waiter] = [
        {
            **entry(ledger.waiters[token]),
            "priority": ledger.waiters[token].priority,
            "hold": hold_view(name, ledger.hold(token), position),
        }
        for token, position in islice(ledger.positions().items(), WAITERS_SHOWN)
    ]
    return view(ledger.queue, ledger.now) | {
        "places": list(map(entry, ledger.queue.places.values())),
        "waiting": waiting,
    }


def show_all(services: Services) -> list[replies.Queue]:
    return [view(queue, services.clock()) for queue in ledgers.load_all(services, []) if not queue.deleted]


def set_paused(services: Services, name: str, paused: bool) -> replies.Queue:
    show(services, name)
    _change(services, name, lambda ledger: setattr(ledger.queue, "paused", paused))
    return show(services, name)


def delete(services: Services, name: str) -> None:
    try:
        show(services, name)
    except codec.Unreadable:
        if (stored := services.store.get("queues", name)) and stored.format > codec.FORMAT:
            raise
        _delete_damaged(services, name)
    else:
        _change(services, name, lambda ledger: setattr(ledger.queue, "deleted", True))


def _delete_damaged(services: Services, name: str) -> None:
    """Its waiting list is lost, so a new one is made from the held jobs' own records."""
    ledger, before = (
        Ledger(Queue(format=2, settings=QueueSettings(name=name), deleted=True), {}, services.clock()),
        None,
    )
    while page := services.store.tagged_jobs(job_records.tag("held"), before=before, limit=500):
        for job, _ in codec.readable(Job, page):
            if job.queueing.ticket and job.queueing.ticket.queue == name:
                ledger.join(job)
        before = page[-1].order
    ledger.admit()
    services.store.put("queues", name, ledgers.row(services, ledger))
    _change(services, name, lambda ledger: None)


def view(queue: Queue, now: Instant) -> replies.Queue:
    used, settings = use_of(queue)[0], queue.settings
    return {
        "name": settings.name,
        "match": settings.match.model_dump(exclude_defaults=True) if settings.match else None,
        "capacity": settings.capacity.model_dump(exclude_none=True),
        "share": settings.share.model_dump(exclude_none=True) if settings.share else None,
        "budget": {"usd": settings.budget.usd, "per": settings.budget.per} if settings.budget else None,
        "spent_usd": round(queue.spent(now), 6),
        "paused": queue.paused,
        "used": {"accelerators": used.accelerators, "jobs": used.jobs},
        "held": queue.held,
    }


def views_of(services: Services, jobs: Sequence[Job]) -> list[replies.Job]:
    """Jobs as the API shows them. A held one says where it stands now, at the cost of reading its queue."""

    @cache
    def line(name: str) -> tuple[Ledger | None, dict[str, int]]:
        with suppress(NotFound, Unavailable):  # The job is then shown as it was when it was held.
            ledger = ledgers.load(services, name)[0]
            return ledger, ledger.positions()
        return None, {}

    def shown(job: Job) -> replies.Job:
        found, ticket = job_view(job, services.rules, services.clock()), job.queueing.ticket
        if ticket and found["hold"]:
            ledger, positions = line(ticket.queue)
            if ledger and ticket.token in positions:
                found["hold"] = hold_view(ticket.queue, ledger.hold(ticket.token), positions[ticket.token])
        return found

    return [shown(job) for job in jobs]


def _change(services: Services, name: str, edit: Callable[[Ledger], object]) -> None:
    ledgers.change(services, name, edit)
    try:
        reconcile(services, name, services.clock() + FIRST_LOOK)
    except Unavailable as error:
        report("queue.interrupted", error, queue=name)
