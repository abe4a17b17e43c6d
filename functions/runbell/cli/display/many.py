"""Following many jobs to their ends: a live count on a terminal, and a plain line for each ending."""

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from itertools import islice

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from runbell.cli.display import steps, views
from runbell.cli.display.text import plain
from runbell.cli.display.views import Job, Screen
from runbell.cli.exits import Exit, exit_for, note
from runbell.client import Client, NotFound
from runbell.client.errors import Transient
from runbell.client.following import FIRST_POLL, LONGEST_OUTAGE, SLOWEST_POLL, is_finished, is_over
from runbell.client.listing import PAGE_SIZE

FEW = 3
"""This many jobs are read one by one, which is cheaper for the server than a listing."""
JOBS_A_SECOND = 50
"""Following more jobs means looking less often, since each look reads them all."""


def follow_all(
    client: Client, jobs: list[Job], timeout: float | None, screen: Screen, *, chain: bool = False
) -> list[Job]:
    """The jobs once all have ended, in the order given. Raises TimeoutError after `timeout` seconds.

    `jobs` is kept up to date in place, so a caller that is interrupted knows how they last stood.
    With `chain`, each step takes the place of the one before.
    """
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    said: set[object] = set()
    pause, last_answer = FIRST_POLL, time.monotonic()
    with live_line(screen, lambda: _status(jobs)):
        while True:
            _say_news(screen, jobs, said, chain)
            going = [job for job in jobs if not is_over(job, chain=chain)]
            if not going:
                return jobs
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"{len(going)} of {len(jobs)} jobs have not ended yet.")
            time.sleep(min(pause, left))
            pause = min(pause * 1.25, max(SLOWEST_POLL, len(going) / JOBS_A_SECOND))
            try:
                fresh = _read_again(client, [job for job in going if not job.get("next")])
                fresh |= {job["id"]: _get(client, {"id": job["next"]}) for job in going if job.get("next")}
            except Transient as error:
                if error.retry_after is not None:
                    last_answer = time.monotonic()
                elif time.monotonic() - last_answer > LONGEST_OUTAGE:
                    raise
                if str(error) not in said:
                    said.add(str(error))
                    note(f"Still following. {error}")
            else:
                last_answer = time.monotonic()
                jobs[:] = [fresh.get(job["id"], job) for job in jobs]


def exit_for_all(jobs: Iterable[Job], *, chain: bool = False) -> Exit:
    """For finished jobs. A failure counts for more than a cancel."""
    codes = {exit_for(job, chain=chain) for job in jobs}
    return next((code for code in (Exit.FAILED, Exit.CANCELLED) if code in codes), Exit.OK)


def tally(jobs: Sequence[Job]) -> str:
    """Such as "40 jobs: 32 held, 8 running"."""
    states = Counter(plain(job["state"]) for job in jobs).most_common()
    return f"{count_of_jobs(len(jobs))}: " + ", ".join(f"{count} {state}" for state, count in states)


def count_of_jobs(count: int) -> str:
    return "1 job" if count == 1 else f"{count} jobs"


def live_line(screen: Screen, text: Callable[[], str]) -> AbstractContextManager[object]:
    """On a terminal, keeps `text()` below the output."""
    if not screen.is_terminal:
        return nullcontext()
    spinner = Spinner("dots" if screen.encoding.startswith("utf") else "line")

    def draw() -> Spinner:
        spinner.text = Text(text())
        return spinner

    return Live(
        console=screen,
        get_renderable=draw,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=sys.stderr.isatty(),
    )


def _read_again(client: Client, jobs: Sequence[Job]) -> dict[str, Job]:
    """One listing finds those that go on, and a second those that have just ended, if they are many."""
    fresh: dict[str, Job] = {}
    for state in ("unfinished", None):
        if len(missing := [job for job in jobs if job["id"] not in fresh]) > FEW:
            fresh |= _find_by_listing(client, missing, state)
    return fresh | {job["id"]: _get(client, job) for job in jobs if job["id"] not in fresh}


def _find_by_listing(client: Client, jobs: Sequence[Job], state: str | None) -> dict[str, Job]:
    """Asks by the labels that the jobs share, and never for more pages than there are jobs."""
    shared = set.intersection(*(set((job.get("labels") or {}).items()) for job in jobs))
    wanted, oldest = {job["id"] for job in jobs}, min(job["created_at"] for job in jobs)
    found: dict[str, Job] = {}
    for job in islice(client.list(state=state, labels=dict(shared)), len(jobs) * PAGE_SIZE):
        if job["id"] in wanted:
            found[job["id"]] = job
        if len(found) == len(wanted) or job["created_at"] < oldest:
            break
    return found


def _get(client: Client, job: Job) -> Job:
    try:
        return client.get(job["id"])
    except NotFound:
        # Only a finished job can be deleted, but how it ended is lost, so it counts as no success.
        message = "It ended and was deleted before its ending was read."
        ending = {"state": "deleted", "message": message, "ended_at": datetime.now(UTC).isoformat()}
        return {**job, **ending, "follow_ups": {}}


def _say_news(screen: Screen, jobs: Sequence[Job], said: set[object], chain: bool) -> None:
    for job in jobs:
        if is_finished(job) and job["id"] not in said:
            said.add(job["id"])
            views.show_headline(screen, job)
        for news in steps.news_after_end(job) if chain else ():
            if (job["id"], news.plain) not in said:
                said.add((job["id"], news.plain))
                screen.say(plain(job["id"]), ": ", news)
    if not screen.is_terminal:
        for why, line in _holds(jobs).items():
            if why not in said:
                said.add(why)
                screen.say(line)


def _status(jobs: Sequence[Job]) -> str:
    return "\n".join([tally(jobs), *(f"  {line}" for line in _holds(jobs).values())])


def _holds(jobs: Sequence[Job]) -> dict[tuple[object, object], str]:
    """For each queue and reason, how many jobs it holds and where the first of them stands."""
    groups: dict[tuple[object, object], list[Job]] = {}
    for job in jobs:
        if job.get("hold") and not is_finished(job):
            groups.setdefault((job.get("queue"), job["hold"].get("reason")), []).append(job)
    lines = {}
    for why, held in groups.items():
        first = min(held, key=place_in_queue)
        lines[why] = plain(f"{len(held)} held. {first['id']}: {first['hold'].get('message')}")
    return lines


def place_in_queue(job: Job) -> float:
    """A held job whose place is not known counts as the last."""
    return (job.get("hold") or {}).get("position") or math.inf
