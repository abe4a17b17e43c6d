"""What `run` and `wait` do once their input is read. They differ in what an interruption means."""

from collections.abc import Callable
from contextlib import suppress

from runbell.cli.display import money, steps, views
from runbell.cli.display.health import warn_if_ticks_stopped
from runbell.cli.display.progress import Progress, Signals
from runbell.cli.display.text import plain
from runbell.cli.exits import Exit, Interrupted, exit_for, note
from runbell.client import Client, RunbellError
from runbell.client.following import Follower, has_result, is_finished, is_over
from runbell.core.duration import format_duration

CANCEL_WAIT = 180.0
"""A deployed server learns that the job has ended on a later tick, a minute or more away."""


def wait_for_end(id: str, timeout: float | None, as_json: bool, *, chain: bool) -> int:
    client = Client()
    follower = client._follow(client.get(id), logs=False, chain=chain)
    progress = Progress(follower, views.Screen(stderr=as_json))
    Signals()
    code: int
    try:
        warn_if_ticks_stopped(client)
        progress.follow(timeout)
        code = exit_for(follower.job, chain=chain)
    except TimeoutError:
        code = Exit.TIMED_OUT
    except Interrupted as interruption:
        code = interruption.exit_code
    _report(follower, progress, as_json)
    return code


def run_to_end(
    send: Callable[[Client], views.Job],
    timeout: float | None,
    as_json: bool,
    price: Callable[[views.Job], str | None] = money.cost,
) -> int:
    client, screen, signals = Client(), views.Screen(stderr=as_json), Signals()
    progress = None
    try:
        # Until the reply is here, there may be a job that we could not cancel.
        with signals.held():
            follower = client._follow(send(client), logs=True, chain=True)
            progress = Progress(follower, screen)
        screen.say("Following ", (plain(follower.job["id"]), "bold"), ". Ctrl-C cancels it.")
        views.show_fields(
            screen, {"Cost": price(follower.job), "Console": views.links(follower.job).get("Console")}
        )
        warn_if_ticks_stopped(client)
        progress.follow(timeout)
        code = exit_for(follower.job, chain=True)
    except (TimeoutError, Interrupted) as reason:
        if progress is None:
            note("Left before the server answered. `runbell list` shows whether the job was started.")
            return Exit.CANCELLED
        timed_out = isinstance(reason, TimeoutError)
        _cancel(
            client,
            follower,
            progress,
            f"Not done after {format_duration(timeout or 0)}" if timed_out else "Interrupted",
        )
        code = exit_for(follower.job, chain=True) if has_result(follower.job) else Exit.CANCELLED
        if timed_out and code == Exit.CANCELLED:
            code = Exit.TIMED_OUT
    except (RunbellError, BrokenPipeError):
        if progress is not None:
            _say_how_to_return(follower)
        raise
    _report(follower, progress, as_json)
    return code


def _cancel(client: Client, follower: Follower, progress: Progress, why: str) -> None:
    if has_result(follower.job):
        return
    id = follower.job["id"]
    what = f"what follows {id}" if is_finished(follower.job) else id
    with suppress(Interrupted, TimeoutError):
        try:
            follower.job = client.cancel(id)
        except (RunbellError, Interrupted):
            note(f"{why}, but the cancel was not confirmed. To be sure: runbell cancel {id}")
            raise
        note(f"{why}: cancelling {what}. Ctrl-C leaves without waiting for it to end.")
        progress.follow(CANCEL_WAIT)


def _report(follower: Follower, progress: Progress, as_json: bool) -> None:
    if is_finished(follower.job):
        progress.show_ending()
    _say_how_to_return(follower)
    if as_json:
        views.print_json(follower.job)


def _say_how_to_return(follower: Follower) -> None:
    job = follower.job
    if is_over(job, chain=follower.chain):
        return
    why = f" ({views.why_held(job)})" if job.get("hold") else ""
    doing = steps.still_owed(job) if is_finished(job) else f"{job['state']}{why}"
    command = steps.wait_command(job) if follower.chain else f"runbell wait {job['id']}"
    note(f"{job['id']} is still {doing}. To follow it again: {command}")
