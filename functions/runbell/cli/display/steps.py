"""What follows a job's end: its model, and the next step."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from runbell.cli.display.text import plain
from runbell.client.chains import follow_ups
from runbell.client.following import is_finished
from runbell.client.transport import Json

if TYPE_CHECKING:
    from runbell.core.job.request import Register

_MODEL = {"pending": "yet to be registered", "failed": "could not be registered", "skipped": "not registered"}
_NEXT_STEP = {"pending": "yet to start", "failed": "could not start", "skipped": "will not start"}


def fields(job: Json) -> dict[str, object]:
    standing, model = follow_ups(job), job.get("model")
    version = model and f"{model['name']}@{model['version']}{', promoted' if model['promoted'] else ''}"
    return {
        "Model": version or _MODEL.get(standing.get("register", "")),
        "Previous step": job.get("previous"),
        "Next step": job.get("next") or _NEXT_STEP.get(standing.get("then", "")),
    }


def news_after_end(job: Json) -> Iterator[Text]:
    """The model's verdict, the next step's start, and any warning about either."""
    for change in [change for change in job.get("history") or () if is_finished(change)][1:]:
        if note := plain(change.get("note")):
            yield Text(note, "yellow" if note.startswith("warning: ") else "")
    if follow_ups(job).get("then") == "skipped" and is_finished(job):
        yield Text("The next step does not start.", "dim")


def still_owed(ended: Json) -> str:
    registering = follow_ups(ended).get("register") == "pending"
    return "registering its model" if registering else "handing over to its next step"


def wait_command(job: Json) -> str:
    return f"runbell wait {'--chain ' if follow_ups(job) else ''}{job['id']}"


def describe_register(register: "Register") -> str:
    version, rule = f"a new version of the model {register.model}", register.promote
    if rule is None:
        return version
    bound, better = ("least", "higher") if rule.goal == "max" else ("most", "lower")
    tests = [] if rule.threshold is None else [f"at {bound} {rule.threshold}"]
    tests += [f"{better} than the holder's"] if rule.compare else []
    return (
        f"{version}, which gets the alias {rule.alias} if {rule.metric} is {' and '.join(tests) or 'finite'}"
    )
