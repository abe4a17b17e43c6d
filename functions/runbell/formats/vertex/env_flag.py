"""`--env` laid over a container's variables, in whichever way the file writes them."""

from collections.abc import Mapping
from dataclasses import replace

from runbell.formats.document.nodes import Entries, Items, Node, Scalar

_ONE_VARIABLE = {"name", "value"}


def put_env(owner: Entries, env: Mapping[str, str], key: str = "env") -> Entries:
    """The other variables stay. What is neither a list nor a mapping is left to be refused."""
    old = owner.find(key) or Entries({})
    if not env or isinstance(old, Scalar):
        return owner
    added: dict[str, Node] = {name: Scalar(value) for name, value in env.items()}
    if isinstance(old, Entries) and set(old.entries) != _ONE_VARIABLE:
        merged = {**old.entries, **added}
        # A mapping of just these two names would be read as a single variable.
        is_ambiguous = set(merged) == _ONE_VARIABLE
        return owner.put(key, Items(_listed(merged)) if is_ambiguous else replace(old, entries=merged))
    kept = [item for item in (old.items if isinstance(old, Items) else [old]) if _name(item) not in env]
    return owner.put(key, Items([*kept, *_listed(added)], old.line))


def _listed(variables: Mapping[str, Node]) -> list[Node]:
    return [Entries({"name": Scalar(name), "value": value}) for name, value in variables.items()]


def _name(variable: Node) -> str | None:
    name = variable.find("name") if isinstance(variable, Entries) else None
    return name.text if isinstance(name, Scalar) else None
