"""What `runbell doctor` cannot see from outside: whether this deployment can do its work."""

from collections.abc import Callable
from typing import Any, NamedTuple

from runbell.core.job.remote import Scope
from runbell.handlers.services import Services
from runbell.ports import ListCutShort, LogSource, Throttled, Unavailable


class _Probe(NamedTuple):
    name: str
    works: str
    fix: str
    run: Callable[[], object]


def checkup(services: Services) -> dict[str, Any]:
    """Only reads, and one call for each probe."""
    settings = services.settings
    probes = [
        probe
        for project in (settings.project, *settings.other_projects)
        for probe in _probes(services, project)
    ]
    return {
        "checks": services.side_by_side(_run, probes, 16),
        "channels": [
            {"name": name, "kind": c.kind, "default": c.default} for name, c in settings.channels.items()
        ],
    }


def _probes(services: Services, project: str) -> list[_Probe]:
    scope = Scope("custom", project, services.settings.location)
    nothing = LogSource(scope, "0", services.clock())
    grant = (
        f"and that the functions' service accounts have Runbell's role in {project}; `make deploy` does both."
    )
    return [
        _Probe(
            f"Vertex AI in {project}",
            f"Jobs in {scope.location} can be listed.",
            f"Check that aiplatform.googleapis.com is enabled, {grant}",
            lambda: next(services.backends["custom"].unfinished(scope), None),
        ),
        _Probe(
            f"Logs in {project}",
            "Jobs' logs can be read.",
            f"Check that logging.googleapis.com is enabled, {grant}",
            lambda: services.logs["custom"].tail(nothing),
        ),
    ]


def _run(probe: _Probe) -> dict[str, str | None]:
    try:
        probe.run()
    except ListCutShort as error:
        return {"name": probe.name, "status": "warning", "detail": probe.works, "fix": str(error)}
    except Unavailable as error:
        status, fix = _verdict(error, probe)
        return {"name": probe.name, "status": status, "detail": str(error), "fix": fix}
    return {"name": probe.name, "status": "ok", "detail": probe.works, "fix": None}


def _verdict(error: Unavailable, probe: _Probe) -> tuple[str, str]:
    text = str(error)
    if "no quota project" in text:
        return "failed", "Set the quota project. No role is missing."
    if isinstance(error, Throttled) and "being provisioned" in text:
        return "warning", "The project is still being set up. Try again in a few minutes."
    if isinstance(error, Throttled) and ("429" in text or "a minute" in text):
        return "warning", "That is a rate limit. Try again in a minute."
    return "failed", probe.fix
