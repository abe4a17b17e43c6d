"""Flags that are declared once, as a dataclass, for several commands."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def takes_flags(group: type) -> Callable[[Command], Command]:
    """Shows Typer the fields of `group` in place of the command's parameter of that type, and fills it in."""
    fields = inspect.signature(group).parameters

    def decorate(command: Command) -> Command:
        declared = inspect.signature(command).parameters.values()
        (target,) = (own for own in declared if own.annotation is group)
        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for own in declared
            for parameter in (fields.values() if own is target else [own])
        ]

        @functools.wraps(command)
        def run(**given: Any) -> None:
            flags = group(**{name: given.pop(name) for name in fields})
            command(**{target.name: flags}, **given)

        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
