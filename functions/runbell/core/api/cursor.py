"""A place in a job's logs, as text that fits in a URL."""

import base64
import json
import zlib
from typing import Any

FOREIGN = "cursor is not one that this API gave out. Start again without it."


def pack(values: Any) -> str:
    packed = zlib.compress(json.dumps(values, separators=(",", ":")).encode())
    return base64.urlsafe_b64encode(packed).decode().rstrip("=")


def unpack(text: str, max_bytes: int) -> Any:
    """Raises ValueError. Anyone may send a cursor, so the caller must check what it holds."""
    try:
        return json.loads(zlib.decompressobj().decompress(base64.urlsafe_b64decode(text + "=="), max_bytes))
    except (zlib.error, RecursionError) as error:
        raise ValueError(FOREIGN) from error
