"""The step that reads what is new in jobs' event files."""

import math
from functools import partial

from runbell.core.job.record import Job
from runbell.handlers.jobs.metrics import measure
from runbell.handlers.tick.scope_pass import ScopePass

MEASURED = 100
"""Jobs whose event files are looked at in one pass, from each share."""


def read_metrics(work: ScopePass) -> None:
    """Jobs that may be stopped early have a share of their own, so that the rest cannot slow that."""
    read = partial(_measure, work)
    work.take_turns("stopping", work.jobs.measurable("stopping"), read, MEASURED)
    work.take_turns("metrics", work.jobs.measurable("metrics"), read, MEASURED)
    # Many jobs never write an event file, and each look is charged for.
    fileless = work.jobs.measurable("fileless")
    work.take_turns("fileless", fileless, read, min(math.ceil(len(fileless) / 10), MEASURED))


def _measure(work: ScopePass, job: Job) -> bool:
    budget = work.budget
    if "metrics" in budget.hung:
        return False
    measured, fault = budget.best_effort(
        work.services, job, "metrics", lambda: measure(work.services, job, budget.deadline)
    )
    if fault and job.policy.early_stopping:
        work.problem("metrics", f"Job {job.id} cannot be stopped early: {fault}")
    if measured:
        work.advance(job, measured)
    return True
