"""Arguments and flags that several commands share."""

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

_CLOCKS = ("queue", "run", "silence")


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


def clocks(flag: str, texts: list[str]) -> dict[str, float | None]:
    given = pairs(flag, texts)
    for clock in given:
        if clock not in _CLOCKS:
            raise InvalidInput(f'{flag}: "{clock}" is not a clock. Use queue, run or silence.')
    return {
        clock: None if text == "none" else seconds(f"{flag} {clock}", text) for clock, text in given.items()
    }


def channels(names: list[str]) -> list[str] | None:
    if names == ["default"]:
        return None
    return [] if names == ["none"] else names
