"""A request as the command line gives it: a file or standard input, flags, and arguments after `--`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from runbell.cli.each import read_lists
from runbell.cli.options import pairs
from runbell.cli.request_flags import RequestFlags
from runbell.core.errors import InvalidInput
from runbell.core.staging import ASSUMED

if TYPE_CHECKING:
    from runbell.client.submission import Submission
    from runbell.client.sweep import Sweep
    from runbell.formats import Document, Flags

File = Annotated[str | None, typer.Argument(metavar="FILE", help="A job file, or - for standard input.")]

_JOB_ARGUMENTS = "runbell.job_arguments"


class TakesJobArguments(TyperCommand):
    """Sets aside what follows `--`, or its first word would be taken for the file."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            split = args.index("--")
            args, ctx.meta[_JOB_ARGUMENTS] = args[:split], args[split + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- JOB_ARGS]"]


def job_arguments(ctx: typer.Context) -> list[str]:
    return list(ctx.meta.get(_JOB_ARGUMENTS, []))


def read(file: str) -> "Document":
    from runbell.client.submission import read_file, read_stdin

    return read_stdin() if file == "-" else read_file(Path(file))


def gather(ctx: typer.Context, file: str | None, flags: RequestFlags) -> "Submission":
    from runbell import formats

    values, template = pairs("--var", flags.var), _template(ctx, file, flags)
    warnings = (*formats.unused_variables(template.document, values), *template.warnings)
    return replace(template, document=formats.substitute(template.document, values), warnings=warnings)


def gather_sweep(
    ctx: typer.Context, file: str | None, flags: RequestFlags, each: list[str], bucket: str | None = ASSUMED
) -> "Sweep":
    """With every combination checked."""
    from runbell import formats
    from runbell.cli.display.sweeps import checking
    from runbell.client.submission import is_schedule
    from runbell.client.sweep import expand

    values = pairs("--var", flags.var)
    lists, template = read_lists(each, values), _template(ctx, file, flags)
    if is_schedule(template.document):
        raise InvalidInput(f"--each: {template.document.source} is a schedule. Name a job, or use --var.")
    if unused := formats.unused_variables(template.document, lists, "--each", values):
        raise InvalidInput(*unused)
    warnings = [*formats.unused_variables(template.document, values, others=lists), *template.warnings]
    try:
        sweep = expand(template, values, lists, bucket, checking)
    except InvalidInput as error:
        # A misspelt --var may be why the check refuses the jobs.
        raise InvalidInput(*(f"warning: {warning}" for warning in warnings), *error.problems) from None
    return replace(sweep, warnings=[*warnings, *sweep.warnings])


def _template(ctx: typer.Context, file: str | None, flags: RequestFlags) -> "Submission":
    """With the flags laid over it, and its variables still to be filled in."""
    from runbell import formats
    from runbell.client.submission import Submission, is_queue, is_schedule

    given = flags.read(job_arguments(ctx))
    file = _job_file(file, flags)
    document = None if file is None else read(file)
    default_name = None if file is None or file == "-" else Path(file).stem
    if document and is_schedule(document) and given != formats.Flags():
        raise InvalidInput(f"{document.source}: this is a schedule, which only --var changes. Edit the file.")
    if document and is_queue(document) and given != formats.Flags():
        raise InvalidInput(
            f"{document.source}: this is a queue, not a job. Drop the flags, and use `runbell queue apply`."
        )
    completed = formats.complete(document, given)
    return Submission(completed, default_name, tuple(unused_flags(document, given, completed)))


def _job_file(file: str | None, flags: RequestFlags) -> str | None:
    """None if the flags are the whole job."""
    if flags.config is not None:
        if file is not None:
            raise InvalidInput(f'--config: "{file}" is also given as the job file. Keep one of the two.')
        return flags.config
    if file is not None or flags.image is not None or flags.worker_pool_spec:
        return file
    if sys.stdin is None or sys.stdin.isatty():
        raise InvalidInput("No job was given. Name a file, pipe one in, or give --image.")
    return "-"


def unused_flags(document: "Document | None", given: "Flags", completed: "Document") -> list[str]:
    """gcloud ignores these where they fit no pool, so they get a warning and not a refusal."""
    from runbell import formats

    def changes_nothing(**other: Any) -> bool:
        return formats.complete(document, replace(given, **other)) == completed

    warnings = []
    if given.command and changes_nothing(command=[*given.command, "other"]):
        warnings.append("--command is unused: a Python package runs its module. Remove it")
    if given.python_package_uris and changes_nothing(
        python_package_uris=[*given.python_package_uris, "other"]
    ):
        warnings.append(
            "--python-package-uris is unused: no --worker-pool-spec has an executor-image-uri. Remove it"
        )
    return warnings
