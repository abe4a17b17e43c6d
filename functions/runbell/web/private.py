"""Routes for `runbell doctor`. They are not part of the API, and may change."""

from typing import get_args

from flask import Blueprint, Response

from runbell.core.job.event import JOB_PREFIX
from runbell.core.job.record import State
from runbell.core.job.view import view
from runbell.handlers.alerts import notify
from runbell.handlers.alerts.delivery import delivery_state
from runbell.handlers.health.probes import probe_all
from runbell.handlers.records import job_records
from runbell.handlers.services import Services
from runbell.web.http import reply


def private_routes(services: Services) -> Blueprint:
    routes = Blueprint("private", __name__, url_prefix="/private")

    @routes.get("/checkup")
    def get_checkup() -> Response:
        return reply(probe_all(services))

    @routes.get("/jobs/<job_id>/channels")
    def get_channels(job_id: str) -> Response:
        job, reached = (
            view(job_records.require(services, job_id).job, services.rules, services.clock()),
            dict[str, list[str]](),
        )
        for name in (*get_args(State), "warning", "metrics"):
            for channel in notify.channels_for(services, {"type": JOB_PREFIX + name, "job": job}):
                reached.setdefault(channel, []).append(name)
        return reply({"channels": reached, "notify": job["notify"]})

    @routes.post("/channels/<channel>/tests")
    def send_test(channel: str) -> Response:
        return reply({"id": notify.send_test(services, channel)}, 202)

    @routes.get("/channels/<channel>/tests/<event_id>")
    def get_test(channel: str, event_id: str) -> Response:
        return reply({"state": delivery_state(services, event_id, channel)})

    return routes
