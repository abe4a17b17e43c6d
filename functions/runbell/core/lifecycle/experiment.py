"""A job's run in Vertex AI Experiments. Whatever goes wrong with it is a warning, and no more."""

from runbell.core.job.record import Job
from runbell.core.job.request import EXPERIMENT_VARIABLES, Body
from runbell.core.lifecycle.change import Draft
from runbell.core.lifecycle.observations import RunClosed, RunOpened

CLOSE_FOR = 3600.0
"""How long after a job's end the closing of its run is still tried."""


def opened(d: Draft, news: RunOpened) -> None:
    job = d.job
    if job.terminal:
        # A cancel overtook the opening, and may have found no run to close.
        job.run_state = "open" if news.names else job.run_state
    elif job.run_state == "unopened":
        job.run_state, job.run_names = "open", news.names
        if news.names is None:
            d.warn("experiment", f"The job runs without its experiment run. {news.fault}")


def unlinked(d: Draft, reason: str) -> None:
    d.warn("experiment", f"The job was started without a link to its experiment, which was refused. {reason}")


def closed(d: Draft, news: RunClosed) -> None:
    job = d.job
    if not job.run_to_close:
        return
    if news.fault is None:
        job.run_state = "closed"
        return
    job.run_failing_since = job.run_failing_since or d.now
    if d.now - job.run_failing_since >= CLOSE_FOR:
        job.run_state = "closed"
        d.warn("experiment", f"The experiment run could not be closed, and may show as running. {news.fault}")


def told(job: Job, body: Body, *, linked: bool) -> Body:
    """The body with the run's names in its environment, where Google's SDK looks for them."""
    if job.experiment is None or job.run_names is None:
        return body
    names = dict(zip(EXPERIMENT_VARIABLES, (job.experiment.name, job.experiment.run), strict=True))

    def tell(pool: Body) -> Body:
        for key in ("containerSpec", "pythonPackageSpec"):
            if key in pool:
                theirs = [v for v in pool[key].get("env", []) if v.get("name") not in names]
                env = [*theirs, *({"name": name, "value": value} for name, value in names.items())]
                return pool | {key: pool[key] | {"env": env}}
        return pool

    spec = body["jobSpec"] | {"workerPoolSpecs": [tell(pool) for pool in body["jobSpec"]["workerPoolSpecs"]]}
    if linked:
        spec |= {"experiment": job.run_names.experiment, "experimentRun": job.run_names.run}
    return body | {"jobSpec": spec}
