"""Commands that run Runbell on this machine."""

import logging
from pathlib import Path
from typing import Annotated

import typer


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Port on 127.0.0.1.")] = 8470,
    data: Annotated[Path, typer.Option(metavar="DIR", help="Folder for records and local output.")] = Path(
        ".runbell"
    ),
    project: Annotated[
        str | None, typer.Option(metavar="ID", help="Run jobs on real Vertex AI, in this project.")
    ] = None,
    emulators: Annotated[
        bool, typer.Option("--emulators", help="Run on Google's Firestore and Pub/Sub emulators.")
    ] = False,
) -> None:
    """Run a server on this machine."""
    from runbell.local.serve import serve as run_server

    run_server(port, data, project, emulators)


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the server and its dashboard up, until Ctrl-C.")
    ] = False,
) -> None:
    """See it work in about a minute, with no cloud account."""
    from runbell.cli.display.demo import show_demo

    # The server's own warnings, such as a promotion that waits its turn, are no part of the story.
    logging.getLogger("runbell").setLevel(logging.ERROR)
    raise typer.Exit(show_demo(keep))
