"""What a tick does in each scope, in order."""

from collections import Counter

from runbell.core.job.remote import Scope
from runbell.core.model import Instant
from runbell.core.watch import Watch
from runbell.handlers.health import status
from runbell.handlers.health.pulse import OUTCOMES
from runbell.handlers.services import Services
from runbell.handlers.tick import discovery, following, idleness, measuring, outcomes, silence, twins
from runbell.handlers.tick.scope_pass import ScopePass

STEPS = (
    following.send_stored_endings,  # First, whatever state the backend is in.
    following.follow,
    following.launch,
    twins.cancel_here,
    discovery.discover,
    following.follow_up,
    silence.check,
    idleness.check,
    measuring.read_metrics,
    twins.cancel_elsewhere,  # Last, since a job often leaves a region because it is down.
    following.report_cut_lists,
    outcomes.measure,
    following.save_summary,
)


def pass_over(
    services: Services,
    scope: Scope,
    watches: list[Watch],
    deadline: Instant,
    silence_calls: int,
    *,
    whole: bool,
    handed_out: bool = False,
) -> Counter[str]:
    loaded = status.load(services, status.scope_key(str(scope)))
    before = loaded.status.model_copy(deep=True)
    work = ScopePass(services, scope, loaded.status, watches, deadline, silence_calls, whole)
    for step in STEPS:
        step(work)
    if handed_out:
        loaded.status.served_at = services.clock()
        loaded.status.outcomes = {key: work.counts[key] for key in OUTCOMES}
    if work.problems or before.problems or loaded.status != before:
        status.save(services, loaded, work.problems)
    return work.counts
