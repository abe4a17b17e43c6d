"""The client's methods for watches."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any

from runbell.client.arguments import as_json
from runbell.client.transport import Transport, named_path
from runbell.core.api import replies
from runbell.core.ids import digest, slug


class WatchMethods:
    _transport: Transport

    def add_watch(
        self,
        remote_name: str | None = None,
        *,
        name: str | None = None,
        project: str | None = None,
        location: str | None = None,
        kinds: Sequence[str] | None = None,
        labels: Mapping[str, object] | None = None,
        notify: Sequence[str] | None = None,
        warn: Mapping[str, str | float | datetime.timedelta | None] | None = None,
    ) -> replies.Watch:
        """Follow one job that was started elsewhere, or all that match. Replaces a watch of that name."""
        fields = {
            "remote_name": remote_name,
            "project": project,
            "location": location,
            "kinds": kinds,
            "labels": labels,
            "notify": notify,
            "warn": warn,
        }
        body = as_json("watch", {key: value for key, value in fields.items() if value is not None})
        path = named_path("watches", default_name(json.loads(body)) if name is None else name)
        return self._transport.fetch(replies.Watch, "PUT", path, body=body)

    def list_watches(self) -> list[replies.Watch]:
        return self._transport.fetch(replies.Watches, "GET", "/v1/watches")["watches"]

    def delete_watch(self, name: str) -> None:
        self._transport.delete(named_path("watches", name))


def default_name(watch: Mapping[str, Any]) -> str:
    """Made only from what the watch matches, so that adding it again replaces it.

    People have watches under these names, so this must never change.
    """
    labels = sorted(f"{key}={value}" for key, value in watch.get("labels", {}).items())
    kinds = sorted(set(map(str, watch.get("kinds", ()))))
    remote, project, location = (str(watch.get(key, "")) for key in ("remote_name", "project", "location"))
    words = " ".join([*labels, *kinds, location, project]).strip()
    if remote:
        words = f"job {remote.rpartition('/')[2]}"
    if not words:
        return "all"
    return f"{slug(words, 33)}-{digest(json.dumps([remote, project, location, kinds, labels]), 6)}"
