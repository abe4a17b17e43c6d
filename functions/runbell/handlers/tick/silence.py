"""The step that asks the logs when each quiet job last spoke."""

from runbell.core.lifecycle import thresholds
from runbell.core.lifecycle.observations import Heard
from runbell.handlers.services import report
from runbell.handlers.tick.scope_pass import ScopePass
from runbell.ports import LogSource, Unavailable

BATCH = 200


def check(work: ScopePass) -> None:
    services, listing = work.services, work.listings.get(work.scope.location)
    quiet = {
        name: job
        for job in work.jobs.awake()
        if job.state == "running" and thresholds.due_at(job, "silence") <= services.clock()
        if listing and (name := job.attempts[-1].remote_name or "") in listing.by_name
    }
    sources = [LogSource(work.scope, name, job.attempts[-1].heard_at or 0) for name, job in quiet.items()]
    # The longest unheard go first. Being heard moves a job to the back, so they take turns.
    sources.sort(key=lambda source: source.since)
    for call in range(work.silence_calls):
        if not sources or not work.budget.in_time:
            return
        read_at = services.clock()
        try:
            heard = services.logs[work.scope.kind].latest(sources[:BATCH])
        except Unavailable as error:
            report("silence.unchecked", error, scope=str(work.scope))
            work.logs_failed("check for silence", error, read_some=call > 0)
            return
        _tell(work, {quiet[name].id: Heard(name, line_at, read_at) for name, line_at in heard.items()})
        sources = [source for source in sources if source.remote_name not in heard] if heard else []


def _tell(work: ScopePass, news: dict[str, Heard]) -> None:
    work.each(work.jobs.wake(news), lambda job: work.advance(job, news[job.id]))
