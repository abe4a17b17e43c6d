"""Masking text: the values that are known to be secret, and whatever is written like a secret.

A job can print anything, so each pattern takes time in proportion to the text.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from runbell.core.masking.names import is_secret, is_secret_name
from runbell.core.text import uncoloured

MASK = "***"
MIN_LENGTH = 4
"""Hiding every `1` or `no` would ruin a log and protect nothing."""

Span = tuple[int, int]

_NAMED = re.compile(
    r"""(?<![\w-])(?:(?P<flag>--?[A-Za-z][\w-]*+)(?:=|["'], ?(?=["'][^-])|[ \t]++(?:\\\n\s*+)?+(?!-))"""
    r"""|(?P<name>[\w-]++)(?:=(?!=)|\\?["']: ?| = (?=["'])|(?P<colon>: )))"""
)
_VALUE = re.compile(
    r"""(?P<quote>\\?["'])?(?:(?i:bearer|basic|token) )?+"""
    r"""(?P<value>(?(quote)(?:(?!(?P=quote)).)*+|(?![\[{(])(?:[^\s"'&,;]|,(?=\w))*+))"""
)
_UNNAMED = (
    re.compile(r"""://[^\s/:"']*+:([^\s/"']+)@"""),
    re.compile(r"https?://([\w-]{20,}+)@"),
    # The look-ahead spares prose, such as "Bearer authentication".
    re.compile(r"(?i:bearer) (?![A-Za-z][a-z]{0,15}\.?(?![\w.~+/=-]))([\w.~+/=-]{6,}+)"),
)
_COMMON_IN_CODE = ("key", "keys", "tokens", "auth", "pass")
_HEADING = re.compile(r"[_-]|(?i:^password$|^authorization$)|^[A-Z]+$|[a-z][A-Z]")


def mask(text: str, secrets: Sequence[str] = ()) -> str:
    """Colour codes can split a secret, and a terminal would join it again, so then they go too."""
    if "\x1b" in text:
        plain = uncoloured(text)
        if (masked := _mask(plain, secrets)) != plain:
            return masked
    return _mask(text, secrets)


def written_secrets(text: str) -> Iterator[Span]:
    """Where the text gives a secret away by its form: after its name, in a URL, or as a bearer token."""
    for pattern in _UNNAMED:
        yield from (found.span(1) for found in pattern.finditer(text) if is_secret("secret", found[1]))
    position = 0
    while named := _NAMED.search(text, position):
        position, name = named.end(), named["flag"] or named["name"]
        if _introduces_secret(named, name) and (found := _VALUE.match(text, position)):
            position = found.end()
            if is_secret(name, found["value"]) and (named["flag"] or len(found["value"]) >= MIN_LENGTH):
                yield found.span("value")


def _introduces_secret(named: re.Match[str], name: str) -> bool:
    if not is_secret_name(name):
        return False
    if named["colon"]:  # As in "Unexpected token: x", or "argument --token: expected one".
        return not name.startswith("-") and bool(_HEADING.search(name))
    return name not in _COMMON_IN_CODE or named.string.endswith(("?", "&"), 0, named.start())


def _mask(text: str, secrets: Sequence[str]) -> str:
    # All places are found in the original, since masking one could break the form that shows another.
    spans = [*written_secrets(text), *_occurrences(text, secrets)]
    parts, shown_from = [], 0
    for start, end in sorted(spans):
        if start >= shown_from:
            parts += [text[shown_from:start], MASK]
        shown_from = max(shown_from, end)
    return "".join(parts) + text[shown_from:]


def _occurrences(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    for secret in filter(None, secrets):
        end = 0
        while (start := text.find(secret, end)) >= 0:
            end = start + len(secret)
            yield start, end
