"""The pages that look across jobs: queues, spend and sweeps."""

import functools
import shlex
from collections.abc import Callable

from flask import Blueprint, Response, request

from runbell.core.errors import InvalidInput
from runbell.core.money.cost import dollars
from runbell.core.money.usage import DAY, LABEL, cost_and_waste
from runbell.core.queues import wording
from runbell.handlers.health.report import health
from runbell.handlers.services import Services
from runbell.web.dashboard import queues, spend, sweep
from runbell.web.dashboard.recent import Recent

_ORDERS = {"": None, "highest": True, "lowest": False}


def team_routes(services: Services, render: Callable[..., Response]) -> Blueprint:
    routes = Blueprint("team", __name__)
    sums, sweeps = Recent[spend.Spend](services.clock), Recent[sweep.Members](services.clock)

    def page(template: str, **values: object) -> Response:
        return render(template, health=health(services), dollars=dollars, quote=shlex.quote, **values)

    @routes.get("/queues")
    def queues_page() -> Response:
        return page("queues.html", board=queues.board(services), wording=wording)

    @routes.get("/spend")
    def spend_page() -> Response:
        label, days = request.args.get("label", "").strip(), request.args.get("days") or "30"
        by = LABEL + label if label else request.args.get("by") or "owner"
        if days not in map(str, range(1, spend.MAX_DAYS + 1)):
            raise InvalidInput(f"days must be from 1 to {spend.MAX_DAYS}. `runbell usage` takes any period.")
        answer = sums.get((by, days), functools.partial(spend.add_up, services, by, int(days)))
        return page(
            "spend.html",
            found=answer.value,
            made_at=answer.made_at,
            by=by,
            days=int(days),
            most=spend.MAX_RECORDS,
            retention=services.settings.retention if services.settings.retention < int(days) * DAY else None,
            cost_and_waste=cost_and_waste,
        )

    @routes.get("/sweeps/<sweep_id>")
    def sweep_page(sweep_id: str) -> Response:
        if (order := request.args.get("order", "")) not in _ORDERS:
            raise InvalidInput("order must be highest or lowest. Leave it out to have the best first.")
        answer = sweeps.get(sweep_id, functools.partial(sweep.members, services, sweep_id))
        table = sweep.table(answer.value.jobs, request.args.get("metric"), _ORDERS[order])
        return page(
            "sweep.html",
            id=sweep_id,
            members=answer.value,
            made_at=answer.made_at,
            table=table,
            drawing=sweep.drawing(services, table),
        )

    return routes
