"""Delivering events to channels: claim, send, then mark as done. Pub/Sub makes the retries."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from runbell.core.alerts import routing
from runbell.core.errors import NotFound
from runbell.core.ids import digest
from runbell.core.job import event as events
from runbell.core.model import Instant, Record
from runbell.core.problems import Problem
from runbell.core.text import one_line
from runbell.handlers.alerts import backlog
from runbell.handlers.health import status
from runbell.handlers.records import codec
from runbell.handlers.services import Services, report
from runbell.ports import Declined, Row, Stale, TryLater, Unavailable, Unexplained

REMEMBERED = 32 * 86400.0
"""Pub/Sub keeps a message for 31 days at most."""
MAX_UNEXPLAINED_TRIES = 10
TRIES_BEFORE_REPORTING = 3
MAX_RETRY_AFTER = 3600.0
_REFUSAL_LASTS = 7 * 86400.0
_TROUBLE_LASTS = 3600.0
"""Longer than the wait between redeliveries, each of which reports it again."""
_MAX_CHANNELS_AT_ONCE = 64

Event = Mapping[str, Any]


class Delivery(Record):
    """One event on its way to one channel."""

    state: Literal["pending", "delivered", "refused"] = "pending"
    tries: int = 0
    leased_until: Instant = 0.0
    refusal: str | None = None


class Pause(Record):
    """A channel's Retry-After, which holds for all of its alerts."""

    until: Instant


def notify(services: Services, event: Event, channel: str | None = None) -> None:
    """Returns once the channel, or each one, has the alert, has refused it, or is not meant to get it.

    The event needs only an `id` and a `type`. Raises Unavailable if it must be sent again.
    """
    configured = services.settings.channels
    named = routing.addressees(event)
    if channel is not None and channel not in configured and (named is None or channel in named):
        # The subscription may be ahead of the secret. If it is a leftover, the dead-letter topic ends this.
        raise Unavailable(_report_missing(services, channel, "A subscription delivers to"))
    wanted = [
        name
        for name, its in configured.items()
        if channel in (None, name) and routing.goes_to(event, name, default=its.default, events=its.events)
    ]
    results = services.side_by_side(lambda n: _guarded(services, event, n), wanted, _MAX_CHANNELS_AT_ONCE)
    if routing.short_name(event) in routing.DEFAULT_EVENTS:
        for name in named or ():
            if name not in configured:
                _report_missing(services, name, "An alert was meant for")
    if failures := [failure for failure in results if failure]:
        raise Unavailable(" ".join(failures))


def send_test(services: Services, channel: str) -> str:
    """Publishes an event that only this channel delivers, and returns its id."""
    if channel not in services.settings.channels:
        raise NotFound(f'There is no channel "{one_line(channel, 100)}". Add it to RUNBELL_CHANNELS.')
    event_id = f"test-{services.new_token()}"
    detail = {"channel": channel, "message": f"Alerts for the channel {channel} arrive here."}
    services.publish_events([events.encode(event_id, routing.CHANNEL_TEST, services.clock(), detail)])
    return event_id


def delivery_state(services: Services, event_id: str, channel: str) -> str:
    """The word `pending` or `delivered`, or else why the channel refused."""
    stored = services.store.get("deliveries", _key(event_id, channel))
    delivery = codec.decode(Delivery, stored) if stored else Delivery()
    return delivery.refusal or delivery.state


def _guarded(services: Services, event: Event, channel: str) -> str | None:
    """What kept the alert from being settled, if anything."""
    try:
        _deliver(services, event, channel)
    except Unavailable as error:
        return f"Channel {channel}: {error}"
    return None


def _deliver(services: Services, event: Event, channel: str) -> None:
    key = _key(event["id"], channel)
    claimed = _claim(services, key, channel)
    if claimed is None:
        return
    claim, version = claimed
    try:
        _send(services, event, channel)
    except Declined as error:
        _refuse(services, event, channel, str(error))
    except Unavailable as error:
        if isinstance(error, Unexplained) and claim.tries >= MAX_UNEXPLAINED_TRIES:
            _refuse(services, event, channel, f"{error} Runbell gave up after {claim.tries} tries.")
            backlog.note_settled(services, event, channel)
            return
        if isinstance(error, TryLater) and error.retry_after > 0:
            pause = Pause(until=services.clock() + min(error.retry_after, MAX_RETRY_AFTER))
            services.store.put("deliveries", _pause_key(channel), _row(services, pause))
        # A post that may still be landing keeps its lease.
        if isinstance(error, TryLater | Unexplained):
            with suppress(Stale):
                released = _row(services, claim.model_copy(update={"leased_until": 0.0}))
                services.store.replace_if_unchanged("deliveries", key, released, version)
        if claim.tries >= TRIES_BEFORE_REPORTING:
            _show(
                services,
                status.channel_key(channel),
                f"Alerts to the channel {channel} keep failing. {error}",
                _TROUBLE_LASTS,
            )
        backlog.note_failure(services, event, channel, str(error), _TROUBLE_LASTS + MAX_RETRY_AFTER)
        raise
    else:
        _settle(services, key, claim.model_copy(update={"state": "delivered"}))
        if (loaded := status.load(services, status.channel_key(channel))).status.problems:
            status.save(services, loaded, [])
    if claim.tries > 1:
        backlog.note_settled(services, event, channel)


def _claim(services: Services, key: str, channel: str) -> tuple[Delivery, object] | None:
    """Takes the lease, or returns None if the delivery is settled."""
    store, now = services.store, services.clock()
    stored = store.get("deliveries", key)
    before = codec.decode(Delivery, stored) if stored else Delivery()
    if before.state != "pending":
        return None
    # A time far ahead was written under a wrong clock.
    if now < before.leased_until <= now + 4 * services.settings.send_timeout + 600:
        raise Unavailable("Another send of this alert may be under way.")
    paused = store.get("deliveries", _pause_key(channel))
    if paused and now < codec.decode(Pause, paused).until <= now + 2 * MAX_RETRY_AFTER:
        raise Unavailable("It asked for a pause, which is not over.")
    # A send is at most two posts, each of which may wait to connect and then for its answer.
    claim = before.model_copy(
        update={"tries": before.tries + 1, "leased_until": now + 4 * services.settings.send_timeout}
    )
    try:
        if stored is None:
            return claim, store.create_if_absent("deliveries", key, _row(services, claim))
        return claim, store.replace_if_unchanged("deliveries", key, _row(services, claim), stored.version)
    except Stale:
        raise Unavailable("Another send of this alert is under way.") from None


def _send(services: Services, event: Event, channel: str) -> None:
    try:
        services.channels[channel].send(event)
    except (Declined, Unavailable):
        raise
    except Exception as error:  # Its text may hold the URL, so only its type is passed on.
        raise Unexplained(f"The send hit a fault ({type(error).__name__}).") from None


def _refuse(services: Services, event: Event, channel: str, reason: str) -> None:
    report("alert.refused", channel=channel, event_id=event["id"], reason=reason)
    # Report it before settling it, since a settled delivery is never tried again.
    _show(
        services,
        status.channel_key(channel),
        f"The channel {channel} refused an alert. {reason}",
        _REFUSAL_LASTS,
    )
    _settle(services, _key(event["id"], channel), Delivery(state="refused", refusal=reason))


def _settle(services: Services, key: str, delivery: Delivery) -> None:
    """Needs no condition, since the outcome holds whoever has the lease by now."""
    try:
        services.store.put("deliveries", key, _row(services, delivery))
    except Unavailable:
        # Losing this write repeats the alert, which is worth a second try.
        services.store.put("deliveries", key, _row(services, delivery))


def _report_missing(services: Services, channel: str, lead: str) -> str:
    name = one_line(channel, 100)
    problem = f"{lead} the channel {name}, which is not in RUNBELL_CHANNELS. Add it, or stop using it."
    report("channel.unknown", channel=name)
    _show(services, status.unknown_channel_key(channel), problem, _TROUBLE_LASTS)
    return problem


def _show(services: Services, key: str, problem: str, lasting: float) -> None:
    status.save(services, status.load(services, key), [Problem("channel", problem)], lasting)


def _row(services: Services, record: Record) -> Row:
    return codec.encode(record, services.clock() + REMEMBERED)


def _key(event_id: str, channel: str) -> str:
    return digest(f"{channel}/{event_id}", 32)


def _pause_key(channel: str) -> str:
    return f"pause-{digest(channel)}"
