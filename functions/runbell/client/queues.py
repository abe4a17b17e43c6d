"""The client's methods for queues."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from runbell.client.errors import as_invalid_request
from runbell.client.transport import Transport, named_path
from runbell.core.api import replies

if TYPE_CHECKING:
    from runbell.formats import Document


class QueueMethods:
    _transport: Transport

    def apply_queue(
        self,
        queue: Mapping[str, Any] | str | os.PathLike[str],
        *,
        variables: Mapping[str, object] | None = None,
    ) -> replies.Queue:
        """Save the queue in a dict or a file. One of the same name keeps its jobs, under the new settings."""
        from runbell.client.submission import read_given

        with as_invalid_request():
            return self._put_queue(read_given(queue, variables))

    def get_queue(self, name: str) -> replies.Queue:
        return self._transport.fetch(replies.Queue, "GET", named_path("queues", name))

    def list_queues(self) -> list[replies.Queue]:
        return self._transport.fetch(replies.Queues, "GET", "/v1/queues")["queues"]

    def pause_queue(self, name: str) -> replies.Queue:
        return self._transport.fetch(replies.Queue, "POST", f"{named_path('queues', name)}/pause")

    def resume_queue(self, name: str) -> replies.Queue:
        return self._transport.fetch(replies.Queue, "POST", f"{named_path('queues', name)}/resume")

    def delete_queue(self, name: str) -> None:
        """Its held jobs go to another queue that matches, or else start."""
        self._transport.delete(named_path("queues", name))

    def _put_queue(self, document: "Document") -> replies.Queue:
        from runbell.client.queue_file import check_queue

        path = named_path("queues", check_queue(document).name)
        return self._transport.fetch(replies.Queue, "PUT", path, body=document.to_json())
