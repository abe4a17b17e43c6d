"""Commands that check or start a job."""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import runbell
from runbell.cli import inputs
from runbell.cli.display.health import warn_if_ticks_stopped
from runbell.cli.display.text import plain
from runbell.cli.exits import note
from runbell.cli.options import AsJson, seconds
from runbell.cli.request_flags import RequestFlags, takes_request_flags
from runbell.core.errors import InvalidInput

if TYPE_CHECKING:
    from runbell.client.submission import Submission


@takes_request_flags
def validate(
    ctx: typer.Context, flags: RequestFlags, file: inputs.File = None, as_json: AsJson = False
) -> None:
    """Check a job or a schedule, with no server, and show what would be sent."""
    import yaml

    from runbell.cli.display import views
    from runbell.client.submission import check_schedule, is_schedule

    submission, bucket = inputs.gather(ctx, file, flags), os.environ.get("RUNBELL_STAGING_BUCKET")
    try:
        if is_schedule(submission.document):
            schedule = check_schedule(submission.document, bucket)
            request, warnings = schedule.request, schedule.warnings
            what = f"schedule {schedule.name}, of a {request.kind} job"
        else:
            request = submission.check(bucket)
            warnings, what = request.warnings, f"a {request.kind} job"
    except InvalidInput:
        show_warnings(submission.warnings)
        raise
    warnings = [*submission.warnings, *warnings]
    if as_json:
        views.print_json({"kind": request.kind, "body": request.variants[0].body, "warnings": warnings})
        return
    show_warnings(warnings)
    screen = views.Screen()
    screen.say(("Valid", "bold green"), plain(f": {what} named {request.name}."), "\n")
    body = yaml.safe_dump(request.variants[0].body, sort_keys=False, allow_unicode=True)
    for line in body.rstrip("\n").split("\n"):
        screen.say(plain(line))


@takes_request_flags
def submit(
    ctx: typer.Context, flags: RequestFlags, file: inputs.File = None, as_json: AsJson = False
) -> None:
    """Start a job, and return at once."""
    send = _checked(inputs.gather(ctx, file, flags))
    client = runbell.Client()
    show_started(send(client), as_json)
    warn_if_ticks_stopped(client)


@takes_request_flags
def run(
    ctx: typer.Context,
    flags: RequestFlags,
    file: inputs.File = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Cancel the job after this long, such as 2h.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start a job and follow it. Ctrl-C cancels it."""
    from runbell.cli.display.until_end import run_to_end

    limit = seconds("--timeout", timeout)
    raise typer.Exit(run_to_end(_checked(inputs.gather(ctx, file, flags)), limit, as_json))


def _checked(submission: "Submission") -> Callable[["runbell.Client"], dict[str, Any]]:
    """Checks the request now, and returns the call that sends it."""
    # These come first, since a misspelt --var may be why the check refuses the job.
    show_warnings(submission.warnings)
    show_warnings(shown := submission.check().warnings)

    def send(client: "runbell.Client") -> dict[str, Any]:
        job = client._send(submission, with_warnings=True)
        # Only the server knows its own settings, such as which regions have a bucket.
        theirs = (warning.removeprefix("request:1: ") for warning in job.pop("warnings", ()))
        show_warnings(new for new in theirs if not any(old.endswith(new.partition(": ")[2]) for old in shown))
        return job

    return send


def show_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def show_started(job: dict[str, Any], as_json: bool) -> None:
    from runbell.cli.display import views
    from runbell.client.following import is_finished

    if as_json:
        views.print_json(job)
        return
    screen = views.Screen()
    views.show_headline(screen, job)
    fields = {"Console": views.links(job).get("Console")}
    if is_finished(job):
        fields |= {"Details": f"runbell status {job['id']}", "Run again": f"runbell rerun {job['id']}"}
    else:
        fields |= {
            "Follow": f"runbell wait {job['id']}",
            "Logs": f"runbell logs --follow {job['id']}",
            "Cancel": f"runbell cancel {job['id']}",
        }
    views.show_fields(screen, fields)
