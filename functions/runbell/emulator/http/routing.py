"""What a service gives the server: routes, each from a request to a reply."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from runbell.emulator.http.errors import ApiError, Json


@dataclass(frozen=True)
class Request:
    path: dict[str, str]  # The named groups of the route's pattern.
    query: dict[str, str]  # Keys in camelCase.
    body: bytes
    headers: dict[str, str]  # Keys in lower case.

    def json(self) -> Json:
        try:
            value = json.loads(self.body or b"{}")
        except (ValueError, RecursionError) as problem:
            raise ApiError(400, f"Invalid JSON payload received. {problem}") from None
        if not isinstance(value, dict):
            raise ApiError(400, "Invalid JSON payload received. Root element must be a message.")
        return value


class Reply(NamedTuple):
    """An answer that is not a 200 with JSON."""

    status: int
    data: bytes
    headers: dict[str, str]


def _project_in_path(request: Request) -> str:
    return request.path["project"]


@dataclass(frozen=True)
class Route:
    method: str
    pattern: re.Pattern[str]
    answer: Callable[[Request], Json | Reply]
    call: str | None = None  # Its name for counts, faults and quotas. With None it has none of them.
    project: Callable[[Request], str] | None = _project_in_path  # Whose quota it spends, if anyone's.
    error_body: Callable[[ApiError], Json] = ApiError.body
