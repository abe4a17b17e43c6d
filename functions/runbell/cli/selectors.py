"""The flags that select jobs."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from runbell.cli.flag_groups import takes_flags
from runbell.cli.options import pairs
from runbell.core.errors import InvalidInput

if TYPE_CHECKING:
    from runbell.client import Client

IdOrSelectors = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="The job's id. Or select jobs with the flags.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before acting on selected jobs.")]

WHEN = "a duration ago, a date or a time"


def _only(flag: str, value: str, which: str) -> Any:
    return typer.Option(flag, metavar=value, help=f"Only jobs {which}.")


@dataclass(frozen=True)
class Selectors:
    state: Annotated[
        list[str] | None, _only("--state", "STATE", "in this state, or: unfinished. Repeatable")
    ] = None
    name: Annotated[str | None, _only("--name", "NAME", "of this name")] = None
    label: Annotated[list[str] | None, _only("--label", "KEY=VALUE", "with this label. Repeatable")] = None
    cause: Annotated[str | None, _only("--cause", "CAUSE", "that ended for this cause")] = None
    owner: Annotated[str | None, _only("--owner", "OWNER", "of this owner")] = None
    queue: Annotated[str | None, _only("--queue", "NAME", "in this queue")] = None
    since: Annotated[str | None, _only("--since", "WHEN", f"created since: {WHEN}")] = None
    until: Annotated[str | None, _only("--until", "WHEN", f"created before: {WHEN}")] = None

    @property
    def given(self) -> dict[str, list[str]]:
        """Each flag that was given, with its values."""
        return {
            f"--{name}": [value] if isinstance(value, str) else list(value)
            for name, value in asdict(self).items()
            if isinstance(value, str) or value
        }

    def require_these_or(self, *, an_id: bool) -> None:
        """Refuses a command line that leaves in doubt which jobs are meant."""
        if an_id and self.given:
            raise InvalidInput(
                f"{next(iter(self.given))} selects jobs, and so does an id. Give one or the other."
            )
        if not an_id and not self.given:
            raise InvalidInput("Which jobs? Give an id, or a selector such as --label sweep=ID.")
        for flag, values in self.given.items():
            # An unset shell variable must not widen the selection to every job.
            if not all(value.strip() for value in values):
                raise InvalidInput(f"{flag}: is empty. Give it a value, or leave it out.")

    @property
    def keywords(self) -> dict[str, Any]:
        """As the client takes them. An empty value selects by nothing."""
        single = ("name", "cause", "owner", "queue", "since", "until")
        return {
            "state": [state for state in self.state or () if state] or None,
            "labels": pairs("--label", self.label),
            **{name: getattr(self, name) or None for name in single},
        }

    def find(self, client: "Client") -> Iterator[Mapping[str, Any]]:
        """Newest first."""
        return client.list(**self.keywords)


takes_selectors = takes_flags(Selectors)
