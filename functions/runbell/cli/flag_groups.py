"""Flags that are declared once, as a dataclass, for several commands."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def takes_flags(group: type) -> Callable[[Command], Command]:
    """Shows Typer the fields of `group` in place of the command's parameter of that type, and fills it in.

    A flag that the command already has, from another group, is shown once and given to both.
    """
    fields = inspect.signature(group).parameters

    def decorate(command: Command) -> Command:
        declared = inspect.signature(command).parameters.values()
        (target,) = (own for own in declared if own.annotation is group)
        shared = fields.keys() & {own.name for own in declared}
        added = [field for name, field in fields.items() if name not in shared]
        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for own in declared
            for parameter in (added if own is target else [own])
        ]

        @functools.wraps(command)
        def run(**given: Any) -> None:
            flags = group(**{name: given[name] if name in shared else given.pop(name) for name in fields})
            command(**{target.name: flags}, **given)

        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
