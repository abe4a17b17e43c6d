"""Cloud Storage's resumable uploads, of a length that is stated at the start."""

import base64
import hashlib
import re
import secrets
from dataclasses import dataclass, field

from runbell.emulator.http import wire
from runbell.emulator.http.errors import ApiError, Json
from runbell.emulator.http.routing import Reply, Request, Route
from runbell.emulator.services.storage import Storage

_UPLOAD = re.compile(r"/upload/storage/v1/b/(?P<bucket>[^/]+)/o")
_RANGE = re.compile(r"bytes (?:\*|([0-9]{1,18})-([0-9]{1,18}))/([0-9]{1,18})")
_PIECE = 256 * 1024


@dataclass
class _Session:
    bucket: str
    name: str
    size: int
    md5: str | None
    only_new: bool
    data: bytearray = field(default_factory=bytearray)
    stored: Json | None = None


class Uploads:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._sessions: dict[str, _Session] = {}

    def routes(self) -> list[Route]:
        return [
            Route("POST", _UPLOAD, self._open, "storage", project=None),
            Route("PUT", _UPLOAD, self._take, "upload", project=None),
        ]

    def _open(self, request: Request) -> Reply:
        bucket, about = request.path["bucket"], request.json()
        length, name = request.headers.get("x-upload-content-length"), about.get("name")
        if request.query.get("uploadType") != "resumable" or length is None or not isinstance(name, str):
            raise ApiError(
                400, "The emulator needs uploadType=resumable, X-Upload-Content-Length and a name."
            )
        size, only_new = wire.parse_count(length, "length"), request.query.get("ifGenerationMatch") == "0"
        session = _Session(bucket, name, size, about.get("md5Hash"), only_new)
        self._check_new(session)
        self._sessions[id := secrets.token_hex(16)] = session
        url = f"http://{request.headers['host']}/upload/storage/v1/b/{bucket}/o"
        return Reply(200, b"", {"Location": f"{url}?uploadType=resumable&upload_id={id}"})

    def _take(self, request: Request) -> Json | Reply:
        session = self._sessions.get(request.query.get("uploadId", ""))
        if session is None:
            raise ApiError(404, "No such upload.")
        if session.stored:
            return session.stored
        part = _RANGE.fullmatch(
            request.headers.get("content-range", f"bytes 0-{session.size - 1}/{session.size}")
        )
        if part is None or int(part[3]) != session.size:
            raise ApiError(400, "Content-Range does not have the length that the upload was opened with.")
        if part[1]:
            start, stop = int(part[1]), int(part[2]) + 1
            if start > len(session.data) or stop > session.size or stop - start != len(request.body):
                raise ApiError(400, "Content-Range does not fit the body, or what has been received.")
            if stop < session.size and len(request.body) % _PIECE:
                raise ApiError(400, f"Each part but the last must be a multiple of {_PIECE} bytes.")
            session.data += request.body[len(session.data) - start :]
        if len(session.data) < session.size:
            return Reply(308, b"", {"Range": f"bytes=0-{len(session.data) - 1}"} if session.data else {})
        return self._finish(session)

    def _finish(self, session: _Session) -> Json:
        data, session.data = bytes(session.data), bytearray()
        if session.md5 not in (
            None,
            base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode(),
        ):
            raise ApiError(400, "Provided MD5 hash doesn't match calculated MD5 hash.")
        self._check_new(session)
        try:
            self._storage.write(f"gs://{session.bucket}/{session.name}", data, append=False)
        except (ValueError, OSError) as problem:
            raise ApiError(400, str(problem)) from None
        session.stored = self._storage.describe(session.bucket, session.name)
        return session.stored or {}

    def _check_new(self, session: _Session) -> None:
        if session.only_new and self._storage.describe(session.bucket, session.name):
            raise ApiError(412, "At least one of the pre-conditions you specified did not hold.")
