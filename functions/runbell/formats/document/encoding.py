"""Bytes to text, however an editor or a shell saved them."""

import codecs
import re

from runbell.core.job.request import MAX_REQUEST_BYTES
from runbell.formats.document.nodes import TooBig, Unreadable

UNDECODED = "\U0010fffd"
"""Stands for a byte that is not UTF-8. Harmless in a comment; the readers refuse it elsewhere."""

# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_WIDE = (
    ("utf-32-le", re.compile(rb"\xff\xfe\0\0|[^\0]\0\0\0")),
    ("utf-32-be", re.compile(rb"\0\0\xfe\xff|\0\0\0[^\0]")),
    ("utf-16-le", re.compile(rb"\xff\xfe|[^\0]\0")),
    ("utf-16-be", re.compile(rb"\xfe\xff|\0[^\0]")),
)
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def decode(data: bytes) -> str:
    """The text, with no byte order mark and with every line ending in a line feed."""
    if len(data) > 4 * MAX_REQUEST_BYTES + len(codecs.BOM_UTF32):
        raise TooBig
    encoding = next((name for name, start in _WIDE if start.match(data)), "utf-8")
    try:
        text = data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict").lstrip("\ufeff")
    except UnicodeDecodeError:
        raise Unreadable(0, f"starts like {encoding.upper()} but is not. Save it as UTF-8 text") from None
    if len(text.encode("utf-8", "surrogateescape")) > MAX_REQUEST_BYTES:
        raise TooBig
    text = re.sub("[\udc80-\udcff]", UNDECODED, re.sub(r"\r\r\n|\r\n?", "\n", text))
    refuse_characters(text, _CONTROL)
    return text


def refuse_characters(text: str, pattern: re.Pattern[str]) -> None:
    if match := pattern.search(text):
        what = "a NUL" if match[0] == "\x00" else "a control character"
        raise Unreadable(
            text.count("\n", 0, match.start()) + 1,
            f"holds {what} (U+{ord(match[0]):04X}). Remove it, and save the file as plain UTF-8 text",
        )


def check_decoded(text: str, line: int) -> None:
    # Windows-1252, Mac Roman and the rest cannot be told apart, so any guess could be a misreading.
    if UNDECODED in text:
        raise Unreadable(line, "is not UTF-8; its encoding may be Windows-1252. Save the file as UTF-8")
