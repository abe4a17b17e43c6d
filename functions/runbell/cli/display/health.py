"""Warnings about the server itself. Without ticks, a job looks as if it were running for ever."""

from typing import TYPE_CHECKING

import runbell
from runbell.cli.exits import note
from runbell.core.duration import format_duration
from runbell.core.problems import LATE_AFTER

if TYPE_CHECKING:
    from runbell.client import Client

_WAY_OUT = "Check the poll function and the Cloud Scheduler job that ticks it."


def warn_if_ticks_stopped(client: "Client") -> None:
    match _report(client):
        case {"last_tick_age": None}:
            since = "No tick has run yet"
        case {"last_tick_age": int(age) | float(age)} if age > LATE_AFTER:
            since = f"The last good tick was {format_duration(age)} ago"
        case _:
            return
    note(f"warning: {since}, so jobs are not being followed and schedules do not run. {_WAY_OUT}")


def warn_of_any_problem(client: "Client") -> None:
    """The server counts stopped ticks among its problems."""
    match _report(client):
        case {"problems": list(problems)}:
            for problem in problems:
                note(f"warning: {problem}")


def _report(client: "Client") -> object:
    try:
        return client._glance_at_health()
    except runbell.RunbellError:
        return None
