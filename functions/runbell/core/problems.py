"""What can be wrong with a deployment. Programs go by a problem's code, and never by its words."""

from typing import NamedTuple

LATE_AFTER = 300.0
"""Seconds without a good tick before that is a problem: five of the deployed ticks."""


class Problem(NamedTuple):
    code: str
    message: str
