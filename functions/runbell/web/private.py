"""Routes for `runbell doctor`. They are not part of the API, and may change."""

from flask import Blueprint, Response

from runbell.handlers.alerts import notify
from runbell.handlers.health.probes import probe_all
from runbell.handlers.services import Services
from runbell.web.http import reply


def private_routes(services: Services) -> Blueprint:
    routes = Blueprint("private", __name__, url_prefix="/private")

    @routes.get("/checkup")
    def get_checkup() -> Response:
        return reply(probe_all(services))

    @routes.post("/channels/<channel>/tests")
    def send_test(channel: str) -> Response:
        return reply({"id": notify.send_test(services, channel)}, 202)

    @routes.get("/channels/<channel>/tests/<event_id>")
    def get_test(channel: str, event_id: str) -> Response:
        return reply({"state": notify.delivery_state(services, event_id, channel)})

    return routes
