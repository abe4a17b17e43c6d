"""What can be wrong with a deployment. Programs go by a problem's code, and never by its words."""

from typing import NamedTuple

LATE_AFTER = 300.0
"""Seconds without a good tick before that is a problem: five of the deployed ticks."""


class Problem(NamedTuple):
    code: str
    message: str


WAYS_OUT = {
    "bus": "Check that the events topic exists and that poll may publish to it; `make deploy` does both.",
    "blind": "Mend the other problems that `runbell doctor` shows. The next good tick catches up.",
    "unsent": "Events are kept, and leave once they can. The poll function's log says what holds them.",
    "unseen": "The job runs on. Check that its backend answers in that region, and that Runbell has access.",
    "unlaunched": "If its request is damaged, cancel the job and submit it again under a new id.",
    "queue": (
        "The poll function's log says why. If the queue itself is damaged, `runbell queue delete` lets its "
        "held jobs go, and it can be applied again."
    ),
    "place": "Raise the queue's capacity until that record has been mended or removed from the database.",
    "follow_up": "It is tried for an hour, and is then a warning. The poll function's log says why it fails.",
    "utilization": (
        "No job is ended as idle meanwhile. Check that monitoring.googleapis.com is enabled in that project, "
        "and that poll has monitoring.timeSeries.list there; `make deploy` does both."
    ),
    "undelivered": "Check that channel in RUNBELL_CHANNELS. This clears when the alert gets through.",
}
"""For the problems that are measured by their outcome, whose messages say only what is wrong."""
