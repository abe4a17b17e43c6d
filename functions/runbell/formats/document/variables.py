"""Telling a person that a `--var` fills in nothing."""

import difflib
import re
from collections.abc import Collection

from runbell.formats.document.nodes import VARIABLE
from runbell.formats.document.reading import Document


def unused_variables(
    doc: Document, given: Collection[str], flag: str = "--var", others: Collection[str] = ()
) -> list[str]:
    """A warning for each name that no value of `doc` asks for.

    `doc` is not filled in yet. `others` are the names that another flag fills in.
    """
    text = "\n".join(doc.root.texts())
    asked = set(VARIABLE.findall(text))
    unfilled = {name.lower(): name for name in sorted(asked) if name not in given and name not in others}
    return [
        f"{flag} {name[:64]} is unused: no value holds ${{{name[:64]}}}. {_way_out(name, text, unfilled)}"
        for name in given
        if name not in asked
    ]


def _way_out(name: str, text: str, unfilled: dict[str, str]) -> str:
    if close := difflib.get_close_matches(name[:64].lower(), unfilled, 1, 0.7):
        return f"Did you mean {unfilled[close[0]]}?"
    if re.search(rf"\${re.escape(name)}\b", text):
        return f"Write ${name[:64]} with braces"
    return "Remove it"
