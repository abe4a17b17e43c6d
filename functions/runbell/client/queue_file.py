"""A queue's file on its way to the server."""

from datetime import UTC, datetime

from runbell import formats
from runbell.core.queues.queue import QueueSettings


def check_queue(document: formats.Document) -> QueueSettings:
    """Read it as a server would, but with the user's own file name and lines in any error."""
    return formats.read_queue(document, formats.Context("", datetime.now(UTC)))
