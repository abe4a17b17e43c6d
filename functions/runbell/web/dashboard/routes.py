"""The pages. Every link is relative, since a proxy may serve them under any prefix."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlencode

from flask import Blueprint, Response, abort, request
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from runbell.core.duration import format_duration
from runbell.core.errors import InvalidInput
from runbell.core.ids import digest
from runbell.core.job.record import State
from runbell.core.job.selector import parse_labels
from runbell.core.job.view import rfc3339, view
from runbell.core.lifecycle.attention import troubles
from runbell.core.lifecycle.change import WARNING_NOTE
from runbell.core.text import printable
from runbell.handlers.health.report import health
from runbell.handlers.jobs.metrics import read_metrics
from runbell.handlers.records import job_records
from runbell.handlers.services import Services, report
from runbell.ports import Unavailable
from runbell.web.dashboard import charts, timeline, words
from runbell.web.dashboard.overview import Filters, overview
from runbell.web.http import problem

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

_HERE = Path(__file__).parent
_HTML = "text/html; charset=utf-8"
_STATIC = {"dashboard.css": "text/css", "refresh.js": "text/javascript", "icon.svg": "image/svg+xml"}
_STATES = (job_records.ATTENTION, job_records.UNFINISHED, *get_args(State))


def dashboard_routes(services: Services) -> Blueprint:
    routes = Blueprint("dashboard", __name__)

    def page(template: str, **values: Any) -> Response:
        html = _render(template, project=services.settings.project, now=services.clock(), **values)
        return Response(html, content_type=_HTML)

    @routes.get("/")
    def first_page() -> Response:
        filters = _filters()
        found = overview(services, filters)
        return page(
            "overview.html",
            found=found,
            health=found.health,
            filters=filters,
            states=_STATES,
            link=functools.partial(_link, filters),
            empty=filters == Filters() and not found.counts[None],
            emulated=bool(services.settings.emulator_url),
        )

    @routes.get("/jobs/<job_id>")
    def job_page(job_id: str) -> Response:
        job = job_records.require(services, job_id).job
        try:
            curves = read_metrics(services, job.id)
            rule = job.policy.early_stopping
            drawn = charts.draw(curves["metrics"], rule.metric if rule else None, curves.get("not_finite"))
        except Unavailable as error:  # Why the job ended matters more than its charts.
            report("curves.unread", error, job=job.id)
            drawn = None
        return page(
            "job.html",
            job=job,
            links=view(job, services.rules, services.clock())["links"],
            health=None if job.terminal else health(services),
            lanes=timeline.lanes(job, services.clock(), services.rules.dialect(job)),
            charts=drawn,
            link=functools.partial(_link, Filters()),
        )

    @routes.get("/assets/<name>")  # The Functions Framework keeps /static for itself.
    def static_file(name: str) -> Response:
        if name not in _STATIC:
            abort(404)
        forever = {
            "Cache-Control": "private, max-age=31536000, immutable"
        }  # Its link changes with its content.
        return Response(_static(name), mimetype=_STATIC[name], headers=forever)

    return routes


def error_page(error: Exception) -> Response:
    """The API's answer, with its status and headers, as a page."""
    response = problem(error)
    response.set_data(_render("error.html", problem=response.get_json(), project=None, now=None, health=None))
    response.content_type = _HTML
    return response


def _filters() -> Filters:
    state, name, token = (
        request.args.get(key, "").strip() or None for key in ("state", "name", "page_token")
    )
    if state is not None and state not in _STATES:
        raise InvalidInput(f"state must be one of {', '.join(_STATES)}.")
    labels = [
        (key.strip(), value.strip()) for key, value in parse_labels(request.args.getlist("label")).items()
    ]
    if len(labels) > 1:
        raise InvalidInput("The dashboard filters by one label. `runbell list` takes several.")
    return Filters(state, name, labels[0] if labels else None, token)


def _link(filters: Filters, **changes: Any) -> str:
    """The first page with other filters, from its top unless a page is named."""
    new = replace(filters, **{"page_token": None} | changes)
    given = vars(new) | {"label": new.label and "=".join(new.label)}
    query = urlencode({key: value for key, value in given.items() if value})
    return f"{_root()}?{query}" if query else _root()


def _root() -> str:
    return "../" * (request.path.count("/") - 1) or "./"


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


@functools.cache
def _static(name: str) -> str:
    return (_HERE / "static" / name).read_text(encoding="utf-8")


@functools.cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Escaping leaves in the characters that reverse the text around them. Markup is our own.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.globals.update(
        root=_root,
        static=lambda name: f"{_root()}assets/{name}?v={digest(_static(name))}",
        troubles=troubles,
        run_time=timeline.run_time,
        words=words,
        WARNING_NOTE=WARNING_NOTE,
    )
    templates.filters.update(
        duration=format_duration,
        rfc3339=rfc3339,
        utc=words.utc,
        instant=words.instant,
        number=words.number,
        capped=words.capped,
    )
    return templates
