"""CSV whose text stays text in a spreadsheet."""

import csv
import sys
from collections.abc import Iterable

from runbell.cli.display.text import plain
from runbell.core.errors import InvalidInput


def refuse_two_forms(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InvalidInput("--json and --csv are two forms of the same data. Give one.")


def print_rows(rows: Iterable[Iterable[object]]) -> None:
    # Text is always quoted, so that a spreadsheet that splits at semicolons cannot start a cell within it.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "＝", "＋", "－", "＠")) else text
