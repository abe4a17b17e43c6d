"""Reading JSON of any shape. What is missing or unexpected reads as nothing."""

import re
from typing import Any


def at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def count(value: Any) -> int:
    return int(value) if re.fullmatch(r"[0-9]{1,9}", str(value)) else 0
