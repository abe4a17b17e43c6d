"""Work that is owed after a job's end. Each is safe to repeat, and ends in a warning if it keeps failing."""

from collections.abc import Callable
from typing import NamedTuple

from runbell.core.job.record import FollowUp, Job
from runbell.core.lifecycle import observations as o
from runbell.core.lifecycle.change import Change


class Rule(NamedTuple):
    is_owed: Callable[[Job], bool]
    given_up: str
    tried_for: float = 3600.0


# In the order in which they are done. Each name is also the code of its warning.
RULES = {
    "experiment": Rule(
        lambda job: job.experiment is not None,
        "The experiment run could not be closed, and may show as running.",
    ),
}


def begin(job: Job) -> None:
    job.follow_ups = {name: FollowUp() for name, rule in RULES.items() if rule.is_owed(job)}


def owe(job: Job, name: str) -> None:
    job.follow_ups = {name: FollowUp()} | job.follow_ups


def next_action(job: Job, after: str | None = None) -> o.Action | None:
    names = list(RULES)
    later = names[names.index(after) + 1 :] if after else names
    return next((o.FollowUp(name) for name in later if name in job.follow_ups), None)


def record(change: Change, news: o.FollowedUp) -> o.Action | None:
    """Returns the next follow-up, since one that fails must not hold up the others."""
    job, rule = change.job, RULES[news.name]
    if owed := job.follow_ups.get(news.name):
        since = owed.failing_since or change.now
        job.follow_ups = {name: each for name, each in job.follow_ups.items() if name != news.name}
        if news.fault is not None and change.now - since < rule.tried_for:
            job.follow_ups[news.name] = owed.model_copy(update={"failing_since": since})
        elif news.fault is not None:
            change.warn(news.name, f"{rule.given_up} {news.fault}")
    return next_action(job, after=news.name)
