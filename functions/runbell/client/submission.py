"""A request or a schedule on its way to the server."""

import os
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from runbell import formats
from runbell.client.arguments import converted
from runbell.client.sdk_job import without_sdk_job
from runbell.client.source.folders import Folders, has_folders
from runbell.core.errors import InvalidInput
from runbell.core.ids import derived_id
from runbell.core.job.request import MAX_REQUEST_BYTES, Request
from runbell.core.staging import ASSUMED
from runbell.formats.request.forms import forms_of
from runbell.formats.request.schedule import CheckedSchedule

# Enough for the reader to see that a file is too large in any encoding, without taking in all of it.
_MOST_BYTES = 8 * MAX_REQUEST_BYTES


@dataclass(frozen=True)
class Submission:
    document: formats.Document
    default_name: str | None = None
    warnings: tuple[str, ...] = ()
    """About the flags that made the document, which `check` and the server never see."""

    def check(self, staging_bucket: str | None = ASSUMED) -> Request:
        """Read it as a server would, but with the user's own file name and lines in any error.

        Only the server knows whether it has a bucket, so by default nothing is refused for lack of one.
        """
        if is_schedule(self.document):
            raise InvalidInput(
                f"{self.document.source or 'request'}: this is a schedule, not a job. "
                "Save it with `runbell schedule apply` or `Client.apply_schedule`."
            )
        if is_queue(self.document):
            raise InvalidInput(
                f"{self.document.source or 'request'}: this is a queue, not a job. "
                "Save it with `runbell queue apply` or `Client.apply_queue`."
            )
        return formats.read_request(self.document, _context(staging_bucket, self.default_name))

    def with_archive(self, folders: Folders, *, checked: bool = False) -> "Submission":
        """With its folder uploaded, if it has one. A request with a mistake in it uploads nothing."""
        if not checked and has_folders(self.document):
            self.check()
        return replace(self, document=folders.replaced(self.document))

    def id(self) -> str:
        """The request's own, or else a new one at each call."""
        return formats.resolve_id(self.document, _context(None, self.default_name))

    def body(self) -> str:
        """The request with its id settled, so that sending it twice makes one job."""
        return formats.with_id(self.document, self.id()).to_json()


def is_schedule(document: formats.Document) -> bool:
    value = document.to_value()
    return isinstance(value, dict) and any(key in value for key in ("cron", "on_upload", "request"))


def is_queue(document: formats.Document) -> bool:
    value = document.to_value()
    keys = set(value) if isinstance(value, dict) else set()
    return bool(keys & {"match", "capacity", "share", "budget"}) and not (
        "job" in keys or forms_of(document.root)
    )


def check_schedule(document: formats.Document, staging_bucket: str | None = ASSUMED) -> CheckedSchedule:
    """As `Submission.check` does for a request."""
    return formats.read_schedule(document, _context(staging_bucket))


def _context(staging_bucket: str | None, default_name: str | None = None) -> formats.Context:
    return formats.Context(
        _unique(),
        datetime.now(UTC),
        staging_bucket=staging_bucket,
        default_name=default_name,
        packs_folders=True,
    )


def fresh_id(name: str) -> str:
    return derived_id(name, _unique())


def _unique() -> str:
    return secrets.token_hex(5)


def read_given(given: object, variables: Mapping[str, object] | None) -> formats.Document:
    """A dict, a file or a job of Google's SDK, with its variables filled in."""
    document = (
        read_file(Path(given))
        if isinstance(given, str | os.PathLike)
        else formats.from_value(without_sdk_job(given))
    )
    return formats.substitute(
        document, {key: str(converted(key, value)) for key, value in (variables or {}).items()}
    )


def read_file(path: Path) -> formats.Document:
    try:
        with path.open("rb") as file:
            return formats.load(file.read(_MOST_BYTES), str(path))
    except IsADirectoryError:
        raise InvalidInput(f"{path}: this is a folder. Name a file in it.") from None
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}. Name a file that you can read.") from None


def read_stdin() -> formats.Document:
    return formats.load(sys.stdin.buffer.read(_MOST_BYTES) if sys.stdin else b"", "<stdin>")
