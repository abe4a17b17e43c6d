"""What `runbell doctor` cannot see from outside: whether this deployment can do its work."""

from collections.abc import Callable
from typing import Any, NamedTuple

from runbell.core.job.remote import Scope
from runbell.core.kinds import USUAL_KIND
from runbell.handlers.health.report import findings
from runbell.handlers.services import Services
from runbell.ports import ListCutShort, LogSource, Unavailable

_FIXES = {
    "quota_project": ("failed", "Set the quota project. No role is missing."),
    "setting_up": ("warning", "The project is still being set up. Try again in a few minutes."),
    "rate_limit": ("warning", "That is a rate limit. Try again in a minute."),
}


class _Probe(NamedTuple):
    name: str
    works: str
    fix: str
    run: Callable[[], object]


def probe_all(services: Services) -> dict[str, Any]:
    """Only reads, and one call for each probe."""
    settings = services.settings
    probes = [
        probe
        for project in (settings.project, *settings.other_projects)
        for probe in _probes(services, project)
    ]
    return {
        "checks": services.side_by_side(_run, probes, 16),
        "problems": [problem._asdict() for problem in findings(services)[1]],
        "channels": [
            {"name": name, "kind": c.kind, "default": c.default} for name, c in settings.channels.items()
        ],
    }


def _probes(services: Services, project: str) -> list[_Probe]:
    scope = Scope(USUAL_KIND, project, services.settings.location)
    nothing = LogSource(scope, "0", services.clock())
    grant = (
        f"and that the functions' service accounts have Runbell's role in {project}; `make deploy` does both."
    )
    return [
        _Probe(
            f"Vertex AI in {project}",
            f"Jobs in {scope.location} can be listed.",
            f"Check that aiplatform.googleapis.com is enabled, {grant}",
            lambda: next(services.backends[USUAL_KIND].unfinished(scope), None),
        ),
        _Probe(
            f"Logs in {project}",
            "Jobs' logs can be read.",
            f"Check that logging.googleapis.com is enabled, {grant}",
            lambda: services.logs[USUAL_KIND].tail(nothing),
        ),
    ]


def _run(probe: _Probe) -> dict[str, str | None]:
    try:
        probe.run()
    except ListCutShort as error:
        return {"name": probe.name, "status": "warning", "detail": probe.works, "fix": str(error)}
    except Unavailable as error:
        status, fix = _FIXES.get(error.code or "", ("failed", probe.fix))
        return {"name": probe.name, "status": status, "detail": str(error), "fix": fix}
    return {"name": probe.name, "status": "ok", "detail": probe.works, "fix": None}
