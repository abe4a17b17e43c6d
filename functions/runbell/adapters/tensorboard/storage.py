"""TensorBoard event files in Cloud Storage."""

import posixpath
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from google.api_core.exceptions import GoogleAPICallError, NotFound, RequestRangeNotSatisfiable
from google.auth.transport.requests import AuthorizedSession

from runbell.adapters.google.access import GoogleAccess
from runbell.adapters.tensorboard import event_files
from runbell.core.metrics.reading_allowance import ReadingAllowance
from runbell.core.metrics.series import Point
from runbell.core.text import one_line
from runbell.ports import EventFile, Throttled, Unavailable

LONGEST_CALL = 5.0
MAX_LISTED, MAX_FILES = 1000, 200
MAX_BYTES, MAX_FETCHES, MAX_POINTS = 2 * 1024 * 1024, 32, 25_000
"""For one `read`."""
FIRST_WINDOW, SMALLEST_WINDOW, LARGEST_WINDOW = 64 * 1024, 4 * 1024, 1024 * 1024


class TensorBoardFiles:
    def __init__(self, access: GoogleAccess, timeout: float) -> None:
        self._access = access
        self._timeout = min(timeout, LONGEST_CALL)
        self._lock = threading.Lock()
        self._client: Any = None
        self.allowance = ReadingAllowance()

    def files(self, directory: str) -> list[EventFile]:
        """The newest ones, oldest first."""
        bucket, prefix = _place(directory)
        found = []
        with _as_unavailable(), suppress(NotFound):
            listing = self._bucket(bucket).list_blobs(
                prefix=prefix,
                match_glob="**tfevents*",
                fields="items(name,size,updated),nextPageToken",
                max_results=MAX_LISTED,
                timeout=self._timeout,
                retry=None,
            )
            deadline = time.monotonic() + self._timeout
            for page in listing.pages:
                found += [
                    EventFile(blob.name.removeprefix(prefix), blob.size, blob.updated.timestamp())
                    for blob in page
                    if "tfevents" in posixpath.basename(blob.name)
                    and not blob.name.endswith(".profile-empty")
                ]
                if time.monotonic() > deadline:
                    break
        return sorted(found, key=lambda file: file.updated_at)[-MAX_FILES:]

    def read(self, directory: str, file: EventFile, offset: int) -> tuple[list[Point], int]:
        """Fetches in windows that grow over scalars and shrink after a large record, as more may follow."""
        points: list[Point] = []
        folder, deadline = posixpath.dirname(file.path), time.monotonic() + self._timeout / 2
        data, window, allowance = b"", FIRST_WINDOW, MAX_BYTES
        for _ in range(MAX_FETCHES):
            start = offset + len(data)
            fetched = self._fetch(directory, file, start, min(start + min(window, allowance), file.size))
            if not fetched:
                break
            data, allowance = data + fetched, allowance - len(fetched)
            records, used, waiting = event_files.split(data, file.size - offset)
            points += [point for record in records for point in event_files.scalars(record, folder)]
            window = SMALLEST_WINDOW if used > len(data) else min(window * 4, LARGEST_WINDOW)
            data, offset = data[used:], offset + used
            if waiting or len(points) >= MAX_POINTS or (used and time.monotonic() > deadline):
                break
        return points, offset

    def _fetch(self, directory: str, file: EventFile, start: int, end: int) -> bytes:
        """Empty if the file has gone or shrunk since it was listed."""
        if start >= end:
            return b""
        bucket, prefix = _place(directory)
        with _as_unavailable(), suppress(NotFound, RequestRangeNotSatisfiable):
            blob = self._bucket(bucket).blob(prefix + file.path)
            # An object's checksum says nothing of a part of it, and each record has its own.
            data: bytes = blob.download_as_bytes(
                start=start, end=end - 1, raw_download=True, checksum=None, timeout=self._timeout, retry=None
            )
            return data
        return b""

    def _bucket(self, name: str) -> Any:
        with self._lock:
            if self._client is None:
                from google.cloud.storage import Client

                credentials = self._access.credentials()
                session = AuthorizedSession(credentials, refresh_timeout=self._timeout)
                self._client = Client(
                    project=None,
                    credentials=credentials,
                    _http=self._access.prepare(session),
                    client_options={"api_endpoint": self._access.base_url("storage.googleapis.com")},
                )
                # Only to label traces, it would fetch each bucket in a thread, with retries of its own.
                self._client._bucket_metadata_cache = None
            return self._client.bucket(name)


def _place(directory: str) -> tuple[str, str]:
    bucket, _, path = directory.removeprefix("gs://").partition("/")
    return bucket, f"{path.rstrip('/')}/" if path else ""


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except Unavailable:
        raise
    except GoogleAPICallError as error:
        kind = Throttled if error.code == 429 else Unavailable
        raise kind(one_line(f"Cloud Storage answered {error.code}: {error.message}", 1000)) from None
    except Exception as error:  # The client lets through those of requests, urllib3, json and its own.
        raise Unavailable(f"Cloud Storage did not answer ({type(error).__name__}).") from None
