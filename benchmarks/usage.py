"""What adding up 50,000 jobs costs the api function, on Firestore."""

from benchmarks.measures import probe
from benchmarks.seeding import BATCH, seed, write
from benchmarks.stack import Stack
from runbell.handlers.records import job_records

STORED = 50_000
DAY = 86400
HISTORY = 90 * DAY
RUNS = (600, 3600, 3600, 3 * 3600, 12 * 3600, 600, 3600, 3600, 3 * 3600, 3 * DAY)
"""How long the jobs ran, in turn."""


def usage(google):
    with Stack(google, quotas=False) as stack:
        _history(stack)
        whole = probe(stack, "usage", "by=label:team")
        figure = f"{whole['wall']:.0f} s, with {whole['cpu']:.1f} s of CPU; {whole['reads']} reads"
        yield "Usage of 50,000 jobs: time", figure, "60 s", whole["jobs"] == STORED and whole["wall"] < 60
        yield (
            "Usage of 50,000 jobs: memory",
            f"{whole['megabytes']:.0f} MB",
            "256 MB",
            whole["megabytes"] < 256,
        )
        day = probe(stack, "usage", "by=day&since=1d")
        figure = f"{day['reads']} reads for {day['jobs']} jobs"
        yield "Usage of their last day", figure, "3,000 reads", day["jobs"] > 0 and day["reads"] <= 3000


def _history(stack):
    """Copies of one job that went through its whole life, spread over the time for which records are kept."""
    services = stack.services
    seed(services, stack.add, 1, finished=True)
    model, now = job_records.require(services, "job-000000").job, services.clock()
    for first in range(0, STORED, BATCH):
        rows = {}
        for n in range(first, first + BATCH):
            end = now - HISTORY * n / STORED
            start = end - RUNS[n % len(RUNS)]
            times = {"created_at": start - 60, "ended_at": end}
            attempt = model.attempts[0].model_copy(update=times | {"started_at": start, "own_start": start})
            own = {"id": f"job-{n:06d}", "labels": {"team": f"team-{n % 12}"}, "attempts": (attempt,)}
            rows[own["id"]] = job_records.job_row(services, model.model_copy(update=times | own))
        write(services.store, rows)


ALL = (usage,)
