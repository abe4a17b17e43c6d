"""A job's request and rendered bodies. They are stored beside the record, and ticks do not read them."""

import copy
import json
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from runbell.core.errors import TooLarge
from runbell.core.job.request import Body
from runbell.core.masking import secrets_in
from runbell.handlers.records.job_records import Unreadable
from runbell.handlers.services import Services
from runbell.ports import MAX_BLOB_BYTES


class Spec(NamedTuple):
    document: str | None
    """None for a job that was started elsewhere."""
    bodies: list[Body]

    @property
    def secrets(self) -> list[str]:
        return secrets_in(self.bodies)

    def pack(self) -> bytes:
        """Fallbacks are kept as their differences from attempt 1, so that ten large bodies fit."""
        first, *others = self.bodies
        whole = {"request": self.document, "body": first, "changes": [list(_diff(first, o)) for o in others]}
        packed = zlib.compress(json.dumps(whole, separators=(",", ":")).encode())
        if len(packed) > MAX_BLOB_BYTES:
            raise TooLarge(
                "The job is too large to store. Move its long arguments to a file in Cloud Storage."
            )
        return packed


def load_spec(services: Services, job_id: str) -> Spec:
    try:
        whole = json.loads(zlib.decompress(services.store.blob("jobs", job_id) or b""))
        first = whole["body"]
        return Spec(whole["request"], [first, *(_patch(first, changes) for changes in whole["changes"])])
    except (zlib.error, ValueError, LookupError, TypeError):
        raise Unreadable(f"The stored request of job {job_id} is damaged.") from None


def _diff(old: Any, new: Any, path: tuple[Any, ...] = ()) -> Iterator[list[Any]]:
    """[path] removes a key, and [path, value] sets one."""
    if isinstance(old, dict) and isinstance(new, dict):
        yield from ([[*path, key]] for key in old if key not in new)
        for key, value in new.items():
            yield from _diff(old[key], value, (*path, key)) if key in old else [[[*path, key], value]]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, value in enumerate(new):
            yield from _diff(old[index], value, (*path, index))
    elif old != new:
        yield [list(path), new]


def _patch(body: Body, changes: list[list[Any]]) -> Body:
    result = copy.deepcopy(body)
    for (*parents, last), *value in changes:
        node = result
        for step in parents:
            node = node[step]
        if value:
            node[last] = value[0]
        else:
            del node[last]
    return result
