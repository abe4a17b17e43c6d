"""The steps that move jobs through their stages."""

from runbell.core.job.record import Job
from runbell.core.lifecycle import observations as o
from runbell.handlers.jobs.advance import flush
from runbell.handlers.jobs.refresh import look
from runbell.handlers.services import report
from runbell.handlers.tick import waves
from runbell.handlers.tick.scope_pass import ScopePass
from runbell.ports import Unavailable


def send_stored_endings(work: ScopePass) -> None:
    def send(job: Job) -> None:
        work.jobs.entries[job.id] = flush(work.services, work.jobs.entries[job.id])

    work.each([job for job in work.jobs.ended_before if job.journal.outbox], send)


def follow(work: ScopePass) -> None:
    if not work.jobs.any_unfinished():
        return
    listing = work.listing()
    if listing.error:
        work.problem("list", f"Cannot list jobs in {work.scope}: {listing.error}")
        report("scope.unlisted", listing.error, scope=str(work.scope))
    work.jobs.wake_changed(listing.by_name)
    launched = [job for job in work.jobs.awake() if _is_launched(job)]
    listing.add_finished(launched)
    waves.read_prints(work, launched)
    wave = waves.find(work, launched)
    work.take_turns("follow", {job.id for job in launched} - wave.keys(), lambda job: _look_at(work, job))
    waves.end(work, wave, lambda job: _look_at(work, job))


def launch(work: ScopePass) -> None:
    """Oldest first, until a create is turned away."""
    waiting = sorted(work.jobs.waiting_before, key=lambda job: (job.created_at, job.id))
    if not waiting:
        return
    error, location = work.listing().error, work.scope.location

    def start(job: Job) -> None:
        work.advance(job, o.Unreachable(str(error)) if error else o.Tick())

    work.budget.keeps_order = True
    was_open = work.budget.may_launch(location)
    work.each(waiting[:1], start)
    rest = waiting[1:]
    if was_open and not work.budget.may_launch(location):
        # The refusal may be about the oldest job alone, which must not shut the others out for good.
        work.budget.forgive(location)
        rest.sort(key=lambda job: job.launch.not_before or 0)
        work.each(rest[:1], start)
        rest = rest[1:]
    work.each(rest, start)
    work.budget.keeps_order = False


def follow_up(work: ScopePass) -> None:
    work.each(
        [job for job in work.jobs.ended_before if job.follow_ups or job.queueing.to_return],
        lambda job: work.advance(job, o.Tick()),
    )


def report_cut_lists(work: ScopePass) -> None:
    for listing in work.listings.values():
        if listing.given_up:
            message = f"Jobs in {work.scope} may be seen late, or missed by a watch. {listing.given_up}"
            work.problem("list", message)


def save_summary(work: ScopePass) -> None:
    work.jobs.save_summary()


def _is_launched(job: Job) -> bool:
    return bool(job.live and (job.live.claim or job.live.remote_name))


def _look_at(work: ScopePass, job: Job) -> bool:
    listing, budget = work.listing(), work.budget
    observation: o.Observation
    if remote := listing.by_name.get(job.attempts[-1].remote_name or ""):
        observation = o.Seen(remote)
    elif listing.backend_down is None and budget.take_call():
        try:
            observation = look(work.services, job)
        except Unavailable as error:
            budget.call_failed(error)
            # Single looks are the way round a list that fails, until one of them fails too.
            listing.backend_down = listing.error and error
            observation = o.Unreachable(str(error))
    else:
        if fault := listing.backend_down or listing.error:
            work.advance(job, o.Unreachable(str(fault)))
        return False
    spent = budget.spent
    work.advance(job, observation)
    return not (spent and job.cancellation.intent)
