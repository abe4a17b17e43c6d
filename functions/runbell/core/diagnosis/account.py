"""A backend's error text, taken apart by its adapter."""

from typing import NamedTuple

from runbell.core.diagnosis.signals import Signal


class Account(NamedTuple):
    words: str
    """The platform's own."""
    quoted: str = ""
    """The job's output."""
    cause: str | None = None
    about_spot: bool = False
    """The words for its cause are used only of Spot machines."""
    exit_code: int | None = None
    signal: Signal | None = None
    could_not_start: bool = False
    replica: str | None = None
    trial: str | None = None
    tasks: str | None = None
    """The failed tasks of a pipeline. Empty if it does not say which."""
