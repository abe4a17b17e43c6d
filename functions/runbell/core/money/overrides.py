"""Checking a deployment's own prices."""

import json
import re
from typing import Any

from runbell.core.text import one_line

_KEY = re.compile(
    r"(?:[a-z]+(?:-[a-z]+)+[0-9]+/)?(?:(?:STANDARD|SPOT|FLEX_START)/)?"
    r"(?:[a-z][a-z0-9]*(?:-[a-z0-9]+)+|(?:NVIDIA|TPU|AMD)[A-Z0-9_]+)"
)
_MOST = 1e6
_EXAMPLE = '{"n1-standard-4": 0.2, "NVIDIA_L4": 0.6, "europe-west4/SPOT/NVIDIA_L4": 0.3}'


def read_overrides(given: Any) -> dict[str, float]:
    """Takes JSON or a mapping. Raises ValueError."""
    try:
        prices = json.loads(given) if isinstance(given, str) else given
    except json.JSONDecodeError:
        prices = None
    if not isinstance(prices, dict):
        raise ValueError(f"not a JSON object of dollars an hour. Write it like {_EXAMPLE}")
    for key, price in prices.items():
        name = one_line(str(key), 80)
        if not _KEY.fullmatch(str(key)):
            raise ValueError(f'"{name}" is not a machine, accelerator or disk. Write keys as in {_EXAMPLE}')
        if type(price) not in (int, float) or not 0 <= price <= _MOST:
            raise ValueError(f'the price of "{name}" is not dollars an hour. Write a number, such as 0.6')
    return {key: float(price) for key, price in prices.items()}
