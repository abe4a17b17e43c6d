"""The command that starts jobs again."""

from typing import Annotated

import typer

import runbell
from runbell.cli.commands.submit import show_started
from runbell.cli.options import AsJson, JobId


def rerun(
    id: JobId,
    new_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="The new job's id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a new job from an earlier one's request."""
    show_started(runbell.Client().rerun(id, new_id=new_id), as_json)
