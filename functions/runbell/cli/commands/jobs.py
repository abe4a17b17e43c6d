"""Commands that look at jobs or change them."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

import runbell
from runbell.cli.display.health import warn_if_ticks_stopped, warn_of_any_problem
from runbell.cli.display.text import plain
from runbell.cli.exits import note
from runbell.cli.options import AsJson, JobId, Notify, channels, clocks, pairs
from runbell.core.errors import InvalidInput

if TYPE_CHECKING:
    from runbell.formats import Document

_CLOCK_HELP = "queue, run or silence, such as run=4h. run=none clears it. Repeatable."


def status(id: JobId, as_json: AsJson = False) -> None:
    """Show one job: its state, attempts and history."""
    from runbell.cli.display import views
    from runbell.client.following import is_finished

    client = runbell.Client()
    job = client.get(id)
    if as_json:
        views.print_json(job)
    else:
        views.show_job(views.Screen(), job)
    if is_finished(job):
        warn_if_ticks_stopped(client)
    else:
        warn_of_any_problem(client)


def list_jobs(
    state: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="Only jobs in this state, or: unfinished.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Only jobs of this name.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only jobs with this label. Repeatable.")
    ] = None,
    limit: Annotated[
        int, typer.Option(min=0, max=10**9, metavar="N", help="At most this many; 0 for all.")
    ] = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    from runbell.cli.display import views

    client = runbell.Client()
    found = client.list(state=state, name=name, labels=pairs("--label", label))
    jobs = list(islice(found, limit or None))
    if as_json:
        views.print_json(jobs)
    elif jobs:
        views.show_jobs(views.Screen(), jobs)
    else:
        note("No job matches." if state or name or label else "No jobs yet. Start one with `runbell submit`.")
    if next(found, None):
        note(f"These are the newest {limit}. --limit 0 lists them all.")
    warn_if_ticks_stopped(client)


def cancel(id: JobId, as_json: AsJson = False) -> None:
    """Cancel a job, and any retry of it."""
    _show_ending(runbell.Client().cancel(id), as_json)


def stop(id: JobId, as_json: AsJson = False) -> None:
    """End a job early, and count its result as usable."""
    _show_ending(runbell.Client().stop(id), as_json)


def _show_ending(job: dict[str, Any], as_json: bool) -> None:
    from runbell.cli.display import views
    from runbell.client.following import is_finished

    if as_json:
        views.print_json(job)
        return
    screen = views.Screen()
    views.show_headline(screen, job)
    if not is_finished(job):
        views.show_fields(screen, {"Follow": f"runbell wait {job['id']}"})


def update(
    id: JobId,
    warn: Annotated[
        list[str] | None, typer.Option(metavar="CLOCK=DURATION", help=f"When to warn: {_CLOCK_HELP}")
    ] = None,
    limit: Annotated[
        list[str] | None, typer.Option(metavar="CLOCK=DURATION", help=f"When to cancel: {_CLOCK_HELP}")
    ] = None,
    notify: Notify = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="The metric to stop early on. none turns that off.")
    ] = None,
    goal: Annotated[str | None, typer.Option(metavar="min|max", help="Which way is better.")] = None,
    patience: Annotated[
        str | None, typer.Option(metavar="N", help="Stop after N values with no gain, or: none.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="VALUE", help="Stop at this value, or: none.")] = None,
    job_file: Annotated[
        str | None, typer.Option("--job", metavar="FILE", help="A Submarine job's new spec, or - for stdin.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Change a live job's limits, alerts or early stopping."""
    from runbell.cli.display import views

    changes: dict[str, Any] = {}
    if warn:
        changes["warn"] = clocks("--warn", warn)
    if limit:
        changes["limits"] = clocks("--limit", limit)
    if notify:
        changes["notify"] = channels(notify)
    stopping = {"metric": metric, "goal": goal, "patience": patience, "target": target}
    if given := {key: value for key, value in stopping.items() if value is not None}:
        changes["early_stopping"] = _early_stopping(given)
    if not changes and job_file is None:
        raise InvalidInput("Nothing to change. Give a flag such as --limit run=8h; --help lists them.")
    job = runbell.Client()._update(id, changes, None if job_file is None else _new_spec(job_file))
    if as_json:
        views.print_json(job)
        return
    screen = views.Screen()
    views.show_headline(screen, job)
    views.show_fields(screen, views.policy(job))


def delete(id: JobId) -> None:
    """Forget a finished job. Its output stays, and its id stays taken."""
    runbell.Client().delete(id)
    print(f"Deleted {plain(id)}.")


def _new_spec(file: str) -> "Document":
    """A bare job, or the `job` of the request that started it."""
    from runbell.cli.inputs import read

    document = read(file)
    value = document.to_value()
    if not isinstance(value, dict) or "job" not in value:
        return document
    if others := [key for key in value if key not in ("job", "id", "name")]:
        note(f"{document.source}: only `job` is sent, not {', '.join(others)}.")
    return document.child("job")


def _early_stopping(given: dict[str, str]) -> dict[str, Any] | None:
    if given.get("metric") == "none":
        if len(given) > 1:
            raise InvalidInput("--metric none turns early stopping off. Leave out its other flags.")
        return None
    rule: dict[str, Any] = dict(given)
    for key, read, wanted in (("patience", int, "a whole number"), ("target", float, "a number")):
        try:
            if key in given:
                rule[key] = None if given[key] == "none" else read(given[key])
        except ValueError:
            raise InvalidInput(f'--{key}: "{given[key]}" is not {wanted}. Give one, or none.') from None
    return rule
