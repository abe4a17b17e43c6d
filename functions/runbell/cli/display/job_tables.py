"""Jobs beside their params and a metric, for a terminal or a spreadsheet."""

from collections.abc import Sequence

from runbell.cli.display import money, spreadsheet, views
from runbell.cli.display.text import number, plain
from runbell.cli.display.views import Job
from runbell.core.metrics.ranking import metrics_of

_CSV_FIELDS = (
    *("id", "name", "state", "cause", "owner", "queue", "location"),
    *("created_at", "started_at", "ended_at"),
)


def show_ranked(screen: views.Screen, jobs: Sequence[Job], metric: str) -> None:
    params = _param_names(jobs)
    rows = (
        (job["id"], views.state(job), *_params(job, params), number(metrics_of(job).get(metric)))
        for job in jobs
    )
    screen.block(views.table(["ID", "STATE", *map(plain, params), plain(metric)], rows))


def print_csv(jobs: Sequence[Job], metric: str | None) -> None:
    params, metrics = _param_names(jobs), [metric] if metric else []
    headings = [
        *_CSV_FIELDS,
        *(f"params.{name}" for name in params),
        *(f"metrics.{m}" for m in metrics),
        "estimated_usd",
    ]
    rows = (
        [
            *map(job.get, _CSV_FIELDS),
            *_params(job, params),
            *map(metrics_of(job).get, metrics),
            money.usd(job),
        ]
        for job in jobs
    )
    spreadsheet.print_rows([headings, *rows])


def _param_names(jobs: Sequence[Job]) -> list[str]:
    return sorted({name for job in jobs for name in job.get("params") or ()})


def _params(job: Job, names: Sequence[str]) -> list[object]:
    return [(job.get("params") or {}).get(name) for name in names]
