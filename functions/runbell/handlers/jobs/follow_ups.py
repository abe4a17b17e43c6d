"""Doing the work that is owed after a job's end. Each may raise Unavailable, and is safe to repeat."""

from runbell.core.job.record import Job
from runbell.core.job.request import ExperimentNames
from runbell.handlers.services import Services


def open_experiment(services: Services, job: Job) -> ExperimentNames:
    assert services.experiments and job.experiment
    return services.experiments.open(job.scope_in(job.placements[0].location), job.experiment)


def _close_experiment(services: Services, job: Job) -> None:
    assert services.experiments and job.experiment
    links = services.rules.dialect(job).links
    remotes = {a.remote_name: links(job, a).get("console") for a in job.attempts if a.remote_name}
    services.experiments.close(job.scope_in(job.placements[0].location), job.experiment, job.state, remotes)


FOLLOW_UPS = {"experiment": _close_experiment}
