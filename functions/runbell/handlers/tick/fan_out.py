"""Scaling out: with many jobs, the tick publishes one private tick a scope, for any instance to take."""

import json
from collections import Counter
from typing import NamedTuple

from runbell.core.kinds import KINDS
from runbell.core.model import Instant
from runbell.core.problems import LATE_AFTER, Problem
from runbell.handlers.health import status
from runbell.handlers.services import Services, report
from runbell.ports import Message, Unavailable

SILENCE_CALLS = 15
"""A minute's share of the log service's 60 for silence checks, over all of a project's scopes."""


class FanOut(NamedTuple):
    kept: list[str]
    """The scopes that this tick must do itself."""
    since: dict[str, Instant]
    """For each scope that was handed out, when that began."""
    problems: list[Problem]
    outcomes: Counter[str]
    """What other instances last counted in the scopes that are left to them."""


def silence_shares(scopes: list[str], now: Instant) -> dict[str, int]:
    """What does not divide evenly goes round, a minute at a time."""
    groups: dict[str, list[str]] = {}
    for scope in scopes:
        if (traits := KINDS.get(scope.partition("/")[0])) and traits.silence:
            groups.setdefault(scope.split("/")[1], []).append(scope)
    shares = dict.fromkeys(scopes, 0)
    for group in groups.values():
        for call in range(SILENCE_CALLS):
            shares[group[(int(now // 60) * SILENCE_CALLS + call) % len(group)]] += 1
    return shares


def fan_out_scopes(services: Services, shares: dict[str, int], before: dict[str, Instant]) -> FanOut:
    scopes, now = list(shares), services.clock()
    if (
        services.scale_out_at is None
        or len(scopes) < 2
        or services.store.count_open_jobs() <= services.scale_out_at
    ):
        return FanOut(scopes, {}, [], Counter())
    since = {scope: before.get(scope, now) for scope in scopes}
    ticks = [
        Message(json.dumps({"scope": scope, "silence_calls": shares[scope]}).encode()) for scope in scopes
    ]
    try:
        services.publish("ticks", ticks)
    except Unavailable as error:
        report("handout.failed", error)
        return FanOut(scopes, {}, [], Counter())

    statuses = {scope: status.load(services, status.scope_key(scope)).status for scope in scopes}
    served = {scope: its for scope, its in statuses.items() if now - (its.served_at or 0) <= LATE_AFTER}

    # A tick that only hands out would look good even if no instance ever finished what it was handed.
    kept = [scope for scope in scopes if scope not in served and now - since[scope] > LATE_AFTER]
    problems = [
        Problem("tick", f"No instance finishes the ticks for {scope}, so the main tick does its work.")
        for scope in kept
    ]
    outcomes = sum((Counter(its.outcomes) for its in served.values()), Counter[str]())
    return FanOut(kept, since, problems, outcomes)
