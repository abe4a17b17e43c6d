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

__all__ = [
    "Client",
    "Conflict",
    "Denied",
    "InvalidRequest",
    "JobFailed",
    "NotFound",
    "RunbellError",
    "Unavailable",
]
