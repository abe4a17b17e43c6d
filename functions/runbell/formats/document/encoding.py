"""Bytes to text, however an editor or a shell saved them."""

import codecs
import json
import re

from runbell.core.job.request import MAX_REQUEST_BYTES
from runbell.formats.document.nodes import Malformed, TooBig

UNDECODED = "\U0010fffd"
"""Stands for a byte that is not UTF-8. Harmless in a comment; the readers refuse it elsewhere."""

_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def decode(data: bytes) -> str:
    """The text, with no byte order mark and with every line ending in a line feed."""
    if len(data) > 4 * MAX_REQUEST_BYTES + len(codecs.BOM_UTF32):
        raise TooBig
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "strict").lstrip("\ufeff")
    except UnicodeDecodeError:
        raise Malformed(0, f"starts like {encoding.upper()} but is not. Save it as UTF-8 text") from None
    if len(text.encode("utf-8", "surrogateescape")) > MAX_REQUEST_BYTES:
        raise TooBig
    text = re.sub("[\udc80-\udcff]", UNDECODED, re.sub(r"\r\r\n|\r\n?", "\n", text))
    refuse_characters(text, _CONTROL)
    return text


def refuse_characters(text: str, pattern: re.Pattern[str]) -> None:
    if match := pattern.search(text):
        what = "a NUL" if match[0] == "\x00" else "a control character"
        raise Malformed(
            text.count("\n", 0, match.start()) + 1,
            f"holds {what} (U+{ord(match[0]):04X}). Remove it, and save the file as plain UTF-8 text",
        )


def check_decoded(text: str, line: int) -> None:
    # Windows-1252, Mac Roman and the rest cannot be told apart, so any guess could be a misreading.
    if UNDECODED in text:
        raise Malformed(line, "is not UTF-8; its encoding may be Windows-1252. Save the file as UTF-8")
