"""What a request says about a job for people: whose it is, and what sets it apart from its siblings."""

from runbell.core.text import printable
from runbell.formats.document.fields import Field

MAX_PARAMS = 20
MAX_OWNER_LENGTH = 254
MAX_KEY_LENGTH = 64
MAX_VALUE_LENGTH = 256


def read_owner(field: Field) -> str | None:
    owner = field.text()
    if owner is not None and not (owner.strip() and _is_line(owner, MAX_OWNER_LENGTH)):
        field.refuse(
            f"is not an owner. Write an email address or a name, on one line of up to {MAX_OWNER_LENGTH} "
            "characters"
        )
    return owner and owner.strip()


def read_params(field: Field) -> dict[str, str]:
    """Each value is kept as it was typed, so 1e-4 and 0.10 are shown that way."""
    entries = field.entries()
    if len(entries) > MAX_PARAMS:
        field.refuse(f"has {len(entries)} entries. Keep to {MAX_PARAMS}")
        return {}
    params = {}
    for key, entry in entries.items():
        params[key] = entry.text() or ""
        if not (key.strip() and _is_line(key, MAX_KEY_LENGTH)):
            entry.refuse(f"is not a parameter's name. Write one line of 1 to {MAX_KEY_LENGTH} characters")
        elif not _is_line(params[key], MAX_VALUE_LENGTH):
            entry.refuse(f"is not one line of up to {MAX_VALUE_LENGTH} characters. Shorten it")
    return params


def _is_line(text: str, most: int) -> bool:
    return len(text) <= most and printable(text) == text and "\n" not in text
