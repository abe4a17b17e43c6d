"""The Python client of the HTTP API."""

from runbell.client.api import Client
from runbell.client.errors import (
    Conflict,
    Denied,
    InvalidRequest,
    JobFailed,
    NotFound,
    RunbellError,
    Unavailable,
)
from runbell.core.replies import Epoch, Health, Job, LogLine, Point, Queue, Schedule, Watch

__all__ = [
    "Client",
    "Conflict",
    "Denied",
    "Epoch",
    "Health",
    "InvalidRequest",
    "Job",
    "JobFailed",
    "LogLine",
    "NotFound",
    "Point",
    "Queue",
    "RunbellError",
    "Schedule",
    "Unavailable",
    "Watch",
]
