"""The step that gives a record to each new job that a watch matches."""

from runbell.handlers.jobs.watches import pick_up
from runbell.handlers.tick.scope_pass import ScopePass
from runbell.ports import Unavailable

NOTED_EVERY = 600.0
"""Noting how far watches have seen costs a write, and leaving it costs a read for each job ended since."""
LOOK_BACK = 86400.0
"""How far back to look again when the note is in the future, since a clock that was ahead wrote it."""


def discover(work: ScopePass) -> None:
    if not work.watches:
        return
    if (work.status.watched_until or 0) > work.started + work.services.timing.settle:
        work.status.watched_until = work.started - LOOK_BACK
    services, listing, seen_until = work.services, work.listing(), work.status.watched_until or 0
    since = max(min(watch.created_at for watch in work.watches), seen_until) - services.timing.settle
    try:
        if listing.error:
            raise listing.error
        # A job that began and ended between two ticks is only in the second list, which must come later.
        ended, complete = listing.finished_since(since)
        remotes = [*ended, *listing.by_name.values()]
        new, done = pick_up(services, work.scope, work.watches, remotes, work.jobs.watched, work.budget)
    except Unavailable as error:
        work.problem("watch", f"Cannot watch jobs in {work.scope}: {error}")
        return
    work.count("changed", len(new))
    if done and complete and listing.complete and work.started - seen_until >= NOTED_EVERY:
        work.status.watched_until = work.started
