"""The command that starts jobs again."""

from typing import Annotated

import typer

import runbell
from runbell.cli.commands.submit import show_started
from runbell.cli.exits import note
from runbell.cli.options import AsJson
from runbell.cli.selectors import IdOrSelectors, Selectors, Yes, takes_selectors
from runbell.core.errors import InvalidInput


@takes_selectors
def rerun(
    id: IdOrSelectors = None,
    *,
    new_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="The new job's id.")] = None,
    selectors: Selectors,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Start a new job from an earlier one's request, or one for each selected job."""
    from runbell.cli import bulk

    selectors.require_these_or(an_id=id is not None)
    client = runbell.Client()
    if id is not None:
        show_started(client.rerun(id, new_id=new_id), as_json)
        return
    if new_id is not None:
        raise InvalidInput("--id names one new job. Leave it out, or give one job's id and no selector.")
    # All are read before any is started, since a new job may match too.
    jobs = list(selectors.find(client))
    if not jobs:
        note("No job matches.")
    elif not yes:
        bulk.confirm("rerun", jobs)
    bulk.act_on_all("rerun", jobs[::-1], client.rerun, as_json)
