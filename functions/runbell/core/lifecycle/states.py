"""Every transition that a job can make. The lifecycle checks itself against this table."""

from typing import NamedTuple, get_args

from runbell.core.job.record import State

ACTIVE: tuple[State, ...] = ("queued", "running", "paused")
WAITING: tuple[State, ...] = ("accepted", "held", "retrying")
UNFINISHED: tuple[State, ...] = (*WAITING, *ACTIVE, "cancelling")


class Transition(NamedTuple):
    sources: tuple[State, ...]
    targets: tuple[State, ...]
    when: str


TRANSITIONS = (
    Transition(("accepted", "retrying"), ("held",), "its queue holds it"),
    Transition(("held",), ("accepted",), "let through, but not yet created"),
    Transition(WAITING, ACTIVE, "the remote job is known"),
    Transition((*ACTIVE, "cancelling"), ACTIVE, "the backend says so"),
    Transition((*WAITING, *ACTIVE), ("cancelling",), "an end is asked for"),
    Transition(UNFINISHED, ("retrying",), "a failure worth retrying"),
    Transition(UNFINISHED, ("succeeded", "failed", "cancelled"), "the last attempt ends"),
    Transition((*WAITING, "cancelling"), ("stopped",), "a stop takes effect"),
)

ALLOWED: dict[State, frozenset[State]] = {
    state: frozenset(target for row in TRANSITIONS if state in row.sources for target in row.targets)
    for state in get_args(State)
}
