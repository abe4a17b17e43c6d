"""Replacing the folder in a request's `source` with its archive."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from runbell.client.source.archive import Archive, pack
from runbell.client.source.contents import IGNORED
from runbell.client.source.upload import upload
from runbell.client.transport import Transport
from runbell.core.errors import InvalidInput
from runbell.core.staging import ASSUMED
from runbell.core.startup import archive_uri
from runbell.formats import Document
from runbell.formats.document.fields import place
from runbell.formats.document.nodes import Entries, Scalar
from runbell.formats.request.steps import later

_log = logging.getLogger(__name__)


def folder_of(request: Document) -> Path | None:
    """None if there is nothing to pack. The request's reader refuses what is neither folder nor archive."""
    text = _text(request, "source")
    if not text or not text.strip() or "://" in text:
        return None
    # Path.expanduser would raise for a folder whose name merely starts with ~.
    return Path(request.source or "").parent / os.path.expanduser(text)  # noqa: PTH111


def has_folders(request: Document) -> bool:
    rest = later(request)
    return folder_of(request) is not None or (rest is not None and has_folders(rest))


class Folders:
    """Packs and uploads each folder once, so it serves one submission or sweep, and is then dropped."""

    def __init__(self, transport: Transport | None) -> None:
        """With no transport, folders are packed and nothing is uploaded."""
        self._transport = transport
        self._archives: dict[str, Archive] = {}
        self._names: dict[tuple[str, str | None], str] = {}

    def replaced(self, request: Document, location: str | None = None) -> Document:
        """One request, or a `child` that is one, with an archive for each step's folder.

        `location` is for a request that names none. Raises InvalidInput too.
        """
        location = _text(request, "location") or location
        request = self.replaced_under(request, "then", location)
        folder = folder_of(request)
        if folder is None or not isinstance(request.root, Entries):
            return request
        given = request.child("source")
        if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises for a name that is too long.)
            where = place(given.source, given.root.line, given.path)
            raise InvalidInput(f"{where}{folder} is not a folder. Name the one that holds the job's code.")
        path = os.path.realpath(folder)
        if path not in self._archives:
            self._archives[path] = pack(folder)
            self.packed(self._archives[path])
        if (path, location) not in self._names:
            self._names[path, location] = self.send(self._archives[path], location)
        name = Scalar(self._names[path, location], line=given.root.line)
        return replace(request, root=request.root.put("source", name))

    def replaced_under(self, document: Document, key: str, location: str | None = None) -> Document:
        """The same for the request under `key`, as in a schedule."""
        if not isinstance(document.root, Entries) or document.root.find(key) is None:
            return document
        return replace(
            document, root=document.root.put(key, self.replaced(document.child(key), location).root)
        )

    def send(self, archive: Archive, location: str | None) -> str:
        if self._transport is None:
            return archive_uri(ASSUMED, archive.sha256)
        return upload(self._transport, archive, location, self.progressed)

    def packed(self, archive: Archive) -> None:
        _log.info("%s", archive.summary())
        for reason, line in archive.omissions().items():
            _log.log(logging.INFO if reason == IGNORED else logging.WARNING, "%s", line)

    def progressed(self, arrived: int, total: int) -> None:
        _log.info("Uploaded %d of %d bytes.", arrived, total)


def _text(request: Document, key: str) -> str | None:
    node = request.root.find(key) if isinstance(request.root, Entries) else None
    return node.text if isinstance(node, Scalar) else None
