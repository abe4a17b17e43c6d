"""A job as Vertex AI shows it."""

from runbell.emulator.http import wire
from runbell.emulator.http.errors import Json
from runbell.emulator.world import enums, tasks, trials
from runbell.emulator.world.job import QUEUED_AFTER, Job
from runbell.emulator.world.kinds import PIPELINE, SUBMARINE, TUNING
from runbell.emulator.world.switches import Switches


def render(job: Job, switches: Switches) -> Json:
    started = job.started
    times = {
        "createTime": job.created,
        "startTime": _start_time(job, started, switches),
        "endTime": job.ended if job.state in enums.WITH_END_TIME else None,
        "updateTime": job.updated,
    }
    shown = {"name": job.name, **job.body}
    shown |= {key: wire.format_time(at) for key, at in times.items() if at is not None}
    if job.state != enums.UNSPECIFIED:
        shown["state"] = job.kind.shown_state(job.state)
    if job.kind is TUNING and started is not None:
        shown["trials"] = trials.render(job.body, job.state)
    if job.kind is PIPELINE and started is not None:
        shown["jobDetail"] = tasks.detail(job, started)
    if error := job.steps[job.reached].error:
        shown["error"] = error
    return shown


def _start_time(job: Job, started: int | None, switches: Switches) -> int | None:
    """It is set while the job still waits, and overwritten only if the job runs."""
    if job.kind is SUBMARINE or job.bare or not job.reached:
        return started
    if started is not None and (switches.start_time_with_running or job.state in enums.TERMINAL):
        return started
    return min(job.created + QUEUED_AFTER, job.steps[1].at)
