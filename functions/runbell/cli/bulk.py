"""Doing one thing to many jobs: asking first, showing progress, and carrying on past an error."""

import sys
from collections.abc import Callable, Sequence

import typer

from runbell.cli.display import views
from runbell.cli.display.many import count_of_jobs, live_line, place_in_queue, tally
from runbell.cli.display.text import plain
from runbell.cli.display.views import Job
from runbell.cli.exits import Exit, exit_for_error, note
from runbell.client import RunbellError
from runbell.core.errors import InvalidInput

SHOWN = 20
MOST_UNANSWERED = 5
"""After this many calls in a row with no answer, the trouble is the server's and not one job's."""


def in_ending_order(jobs: Sequence[Job]) -> list[Job]:
    """Ending a job lets those behind it start, so the back of a queue goes first and what runs goes last."""
    turn = {"held": 0, "retrying": 1, "accepted": 2}
    return sorted(jobs, key=lambda job: (turn.get(job["state"], len(turn)), -place_in_queue(job)))


def confirm(verb: str, jobs: Sequence[Job]) -> None:
    """Shows the jobs, and returns only if the person agrees."""
    screen = views.Screen(stderr=True)
    views.show_jobs(screen, jobs[:SHOWN])
    if len(jobs) > SHOWN:
        note(f"And {len(jobs) - SHOWN} more. `runbell list --limit 0` with the same selectors shows all.")
    if not _can_ask():
        raise InvalidInput(f"This would {verb} {tally(jobs)}. There is no terminal to ask on, so add --yes.")
    print(f"{verb.capitalize()} {tally(jobs)}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InvalidInput("Nothing was changed.")


def act_on_all(verb: str, jobs: Sequence[Job], act: Callable[[str], Job], as_json: bool) -> None:
    """Calls `act` with each id in turn. Exits with the code of the worst error, if there was one."""
    screen = views.Screen(stderr=as_json)
    results: list[Job] = []
    errors: list[str] = []
    code, unanswered = Exit.OK, 0
    try:
        with live_line(screen, lambda: f"{verb}: {len(results) + len(errors)} of {len(jobs)}"):
            for job in jobs:
                try:
                    result = act(job["id"])
                except RunbellError as error:
                    errors.append(job["id"])
                    note(f"{job['id']}: {error}")
                    code = max(code, exit_for_error(error))
                    unanswered = unanswered + 1 if exit_for_error(error) == Exit.UNREACHABLE else 0
                    if unanswered == MOST_UNANSWERED:
                        break
                else:
                    results.append(result)
                    unanswered = 0
                    origin = "" if result["id"] == job["id"] else plain(f", from {job['id']}")
                    screen.say((plain(result["id"]), "bold"), " ", views.state(result), origin)
    finally:
        if jobs:
            note(_summary(verb, len(jobs), len(results), errors))
        if as_json:
            views.print_json(results)
    raise typer.Exit(code)


def _summary(verb: str, total: int, done: int, errors: Sequence[str]) -> str:
    parts = [f"Asked to {verb} {done} of {count_of_jobs(total)}."]
    if errors:
        more = f" and {len(errors) - SHOWN} more" if len(errors) > SHOWN else ""
        parts.append(f"Errors: {', '.join(errors[:SHOWN])}{more}.")
    if left := total - done - len(errors):
        parts.append(f"Left before reaching {left}.")
    return " ".join(parts)


def _can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()
