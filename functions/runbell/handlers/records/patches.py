"""The differences between two JSON values, as a list of changes."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Changes = list[list[Any]]
"""[path] removes a key, and [path, value] sets one."""


def differences(old: Any, new: Any, path: tuple[Any, ...] = ()) -> Iterator[list[Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        yield from ([[*path, key]] for key in old if key not in new)
        for key, value in new.items():
            yield from differences(old[key], value, (*path, key)) if key in old else [[[*path, key], value]]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, value in enumerate(new):
            yield from differences(old[index], value, (*path, index))
    elif old != new:
        yield [list(path), new]


def patch(whole: Any, changes: Changes) -> Any:
    """Changes `whole` in place, and returns it. A change to a part that has gone is dropped."""
    for (*parents, last), *value in changes:
        with suppress(LookupError):
            node = whole
            for step in parents:
                node = node[step]
            if value:
                node[last] = value[0]
            else:
                del node[last]
    return whole
