"""Recording Cloud Storage's notifications, and reading what has arrived for a schedule."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from runbell.core.schedules import upload_rules
from runbell.core.schedules.arrivals import REMEMBERED, Arrival, Arrivals, folders_of
from runbell.core.schedules.schedule import Schedule
from runbell.handlers.records import codec
from runbell.handlers.services import Services
from runbell.ports import Stale


def record(services: Services, arrival: Arrival) -> None:
    """Returns once it is safe with each schedule that it matches. Raises Unavailable.

    Schedules are read afresh each time, since an arrival in a round that had closed would count as covered.
    """
    unreadable = None
    for stored in services.store.schedules_in(folders_of(arrival.uri)):
        try:
            schedule = codec.decode(Schedule, stored)
        except codec.Unreadable as error:
            unreadable = error
            continue
        if (watched := schedule.timetable.on_upload) and watched.matches(arrival.uri):
            its = arrival.model_copy(update={"round": (schedule.arrivals or Arrivals()).round})
            row = codec.encode(its, its.heard_at + REMEMBERED)
            row = replace(row, scope=schedule.nonce, order=its.rank, written_at=its.heard_at)
            with suppress(Stale):  # It is a repeat.
                services.store.create_if_absent("arrivals", f"{schedule.nonce}.{its.identity}", row)
    if unreadable:
        raise unreadable


def look(services: Services, schedule: Schedule) -> Callable[[Schedule], Schedule]:
    """A change that takes in what has arrived. It costs one read, or two while a run is owed."""
    if schedule.timetable.on_upload is None:
        return lambda old: old
    found = services.store.last_arrival(schedule.nonce, by="order")
    newest = next((each for each, _ in codec.readable(Arrival, filter(None, [found]))), None)
    heard_at = 0.0
    if newest and newest.rank > (schedule.arrivals or Arrivals()).covered:
        found = services.store.last_arrival(schedule.nonce, by="written_at")
        heard_at = next((each.heard_at for each, _ in codec.readable(Arrival, filter(None, [found]))), 0.0)
    notice = partial(upload_rules.noticed, newest=newest, heard_at=heard_at)
    # A schedule that was deleted and saved again meanwhile has its own arrivals.
    return lambda old: notice(old) if old.nonce == schedule.nonce else old
