"""What a job ran, from its request."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from runbell.core.masking import MASK
from runbell.formats.document.nodes import NUMBER

_PROGRAM_KEYS = ("command", "cmd", "pythonmodule", "args")


class _Dumper(yaml.SafeDumper):
    """Runbell reads 1e-4 as a number, so that text needs the quotes that PyYAML would leave out."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(f"(?:{NUMBER.pattern})$"), list("-+.0123456789")
)


def as_editable_yaml(request: Mapping[str, Any], name: str) -> str:
    """Without anything that gives an id. The name is written out, since it may have come from a file's."""
    job = {key: value for key, value in request["job"].items() if key not in ("jobId", "job_id")}
    editable = {"name": name} | {key: value for key, value in request.items() if key != "id"} | {"job": job}
    # YAML escapes control characters, so this is safe on a terminal.
    return yaml.dump(editable, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def program(shown: Mapping[str, Any]) -> dict[str, object]:
    """Of the first container. With `source` or `setup`, the body has a start-up script in its place."""
    request = shown["request"]
    is_wrapped = request.get("source") or request.get("setup")
    found = next(_programs(request["job"] if is_wrapped else shown["body"]), {})
    module = found.get("pythonmodule")
    return {
        "Source": request.get("source"),
        "Setup": request.get("setup"),
        "Command": _words(["python", "-m", module] if module else found.get("command") or found.get("cmd")),
        "Arguments": _words(found.get("args")),
    }


def _programs(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        keys = {key.replace("_", "").lower(): inner for key, inner in value.items()}
        if any(keys.get(key) for key in _PROGRAM_KEYS):
            yield keys
        value = [inner for key, inner in keys.items() if key not in ("labels", "env", "envvars")]
    for inner in value if isinstance(value, list) else ():
        yield from _programs(inner)


def _words(words: Any) -> object:
    if not isinstance(words, list):
        return words
    texts = (str(word).lower() if isinstance(word, bool) else str(word) for word in words)
    return " ".join(text if MASK in text and " " not in text else shlex.quote(text) for text in texts)
