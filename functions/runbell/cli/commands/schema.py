"""`runbell schema`."""

import json
from enum import StrEnum
from typing import Annotated

import typer


class FileKind(StrEnum):
    REQUEST = "request"
    SCHEDULE = "schedule"
    QUEUE = "queue"
    WATCH = "watch"


def schema(kind: Annotated[FileKind, typer.Argument(help="The kind of file.")]) -> None:
    """Print a file's JSON Schema, for an editor to complete and check it with."""
    from runbell.formats.request.schema import file_schema

    print(json.dumps(file_schema(kind.value), indent=2))
