"""A folder as a .tar.gz whose bytes depend only on its files' names, modes and contents."""

import gzip
import hashlib
import io
import stat
import tarfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from runbell.client.source.contents import Contents, Entry, contents_of
from runbell.client.source.ignore_files import OWN_FILE
from runbell.core.errors import InvalidInput
from runbell.core.startup import MAX_SOURCE_BYTES
from runbell.core.text import printable

# The start of 2000. With zero, `pip install .` could fail, since a zip holds no date before 1980.
_MODIFIED = 946_684_800
_MOST_NAMED = 5


@dataclass(frozen=True)
class Archive:
    contents: Contents
    data: bytes = field(repr=False)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def summary(self) -> str:
        count = len(self.contents.files)
        return f"Packed {self.contents.folder}: {count:,} file{'s' * (count != 1)}, {_size(len(self.data))}."

    def omissions(self) -> dict[str, str]:
        """A line for each reason that something was left out."""
        return {
            reason: f"Left out ({reason}): {printable(', '.join(names[:_MOST_NAMED]))}"
            + (f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else "")
            for reason, names in sorted(self.contents.left_out.items())
        }


def pack(folder: Path) -> Archive:
    """Raises InvalidInput."""
    packed = io.BytesIO()
    try:
        contents = contents_of(folder.resolve())
        if not contents.files:
            raise InvalidInput(f"{folder}: has no file to send. Check the folder, and its ignore files.")
        _check_size(contents, sum(entry.size for entry in contents.entries))
        with (
            gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as zipped,
            tarfile.open(fileobj=zipped, mode="w", format=tarfile.GNU_FORMAT) as tar,
        ):
            for entry in contents.entries:
                _add(tar, contents.folder, entry)
    except OSError as error:
        if error.filename is None:
            raise InvalidInput(f"{folder}: a file changed while it was read ({error}). Try again.") from None
        raise InvalidInput(
            f"{error.filename}: {error.strerror}. Mend that, or list it in {OWN_FILE}."
        ) from None
    _check_size(contents, packed.tell())
    return Archive(contents, packed.getvalue())


def _add(tar: tarfile.TarFile, folder: Path, entry: Entry) -> None:
    member = tarfile.TarInfo(entry.name)
    member.mode, member.mtime, member.size = entry.status.st_mode & 0o777, _MODIFIED, entry.size
    if entry.link:
        member.type, member.linkname, member.mode = tarfile.SYMTYPE, entry.link, 0o777
        tar.addfile(member)
    elif stat.S_ISDIR(entry.status.st_mode):
        # Whoever unpacks a folder must be able to fill it.
        member.type, member.mode = tarfile.DIRTYPE, member.mode | 0o700
        tar.addfile(member)
    else:
        with (folder / entry.name).open("rb") as file:
            tar.addfile(member, file)


def _check_size(contents: Contents, size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        largest = sorted(contents.files, key=lambda entry: -entry.size)[:_MOST_NAMED]
        raise InvalidInput(
            f"{contents.folder}: holds {_size(size)}, which is over {MAX_SOURCE_BYTES // 2**20} MB. "
            f"List large files in {OWN_FILE}, and have the job read them from Cloud Storage. The largest:",
            *(f"{_size(entry.size):>10}  {printable(entry.name)}" for entry in largest),
        )


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MB" if size >= 2**20 else f"{size / 2**10:,.1f} kB"
