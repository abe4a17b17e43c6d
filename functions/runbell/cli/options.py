"""Arguments and flags that several commands share."""

import re
from typing import Annotated

import typer

from runbell.core.duration import parse_duration
from runbell.core.errors import InvalidInput

JobId = Annotated[str, typer.Argument(metavar="ID", help="The job's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Notify = Annotated[
    list[str] | None, typer.Option(metavar="CHANNEL", help="Whom to tell, or: none, default. Repeatable.")
]
Variables = Annotated[
    list[str] | None, typer.Option("--var", metavar="NAME=VALUE", help="Fill in ${NAME}. Repeatable.")
]

_THRESHOLDS = ("queue", "run", "silence", "idle", "cost")


def pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise InvalidInput(f'{flag}: "{text}" is not a pair. Write it as {flag} NAME=VALUE.')
        if found.setdefault(name, value) != value:
            raise InvalidInput(f'{flag}: "{name}" is given two values. Keep one.')
    return found


def seconds(flag: str, text: str | None) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise InvalidInput(f'{flag}: "{text}" is {error}.') from None


def thresholds(flag: str, texts: list[str]) -> dict[str, float | None]:
    """Dollars for `cost`, and seconds for the rest."""
    found: dict[str, float | None] = {}
    for name, text in pairs(flag, texts).items():
        if name not in _THRESHOLDS:
            raise InvalidInput(f'{flag}: "{name}" is not a threshold. Use one of: {", ".join(_THRESHOLDS)}.')
        read = _dollars if name == "cost" else seconds
        found[name] = None if text == "none" else read(f"{flag} {name}", text)
    return found


def _dollars(flag: str, text: str) -> float:
    if not re.fullmatch(r"\$?([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)", text):
        raise InvalidInput(f'{flag}: "{text}" is not an amount of dollars. Write it like 50 or 12.5.')
    return float(text.removeprefix("$"))


def channels(names: list[str]) -> list[str] | None:
    if names == ["default"]:
        return None
    return [] if names == ["none"] else names
