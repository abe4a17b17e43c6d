"""The few facts of a body that a tick or a reader needs, from our own bodies or a backend's."""

import re
from contextlib import suppress
from typing import Any

from runbell.core.duration import parse_duration
from runbell.core.job.request import Body, Kind, Placement

_SPEC_KEYS = {"custom": "jobSpec", "tuning": "trialJobSpec"}
_OUTPUT_PATHS: dict[str, list[tuple[str, ...]]] = {
    "custom": [("jobSpec", "baseOutputDirectory", "outputUriPrefix")],
    "tuning": [("trialJobSpec", "baseOutputDirectory", "outputUriPrefix")],
    "batch": [
        ("outputConfig", "gcsDestination", "outputUriPrefix"),
        ("outputConfig", "bigqueryDestination", "outputUri"),
    ],
    "pipeline": [("runtimeConfig", "gcsOutputDirectory")],
}


def placement_of(kind: Kind, location: str, body: Body) -> Placement:
    """Never raises: what is missing or of an unexpected shape is left out."""
    if kind == "submarine":
        roles = _at(body, "spec")
        gpus = sum(map(_gpus, roles.values())) if isinstance(roles, dict) else 0
        return Placement(location=location, accelerators=gpus)
    spec = _at(body, _SPEC_KEYS.get(kind, ""))
    pools = [_at(body, "dedicatedResources")] if kind == "batch" else _at(spec, "workerPoolSpecs")
    pools = pools if isinstance(pools, list) and pools else [None]
    machine = _at(pools[0], "machineSpec")
    model, count = _text(_at(machine, "acceleratorType")), _count(_at(machine, "acceleratorCount"))
    outputs = (_text(_at(body, *path)) for path in _OUTPUT_PATHS[kind])
    return Placement(
        location=location,
        machine=_text(_at(machine, "machineType")),
        accelerator=f"{model}:{count}" if model and count else None,
        accelerators=sum(map(_accelerators, pools)),
        strategy=_strategy(spec, pools[0]),
        output=next(filter(None, outputs), None),
        timeout=_seconds(_at(spec, "scheduling", "timeout")),
    )


def _strategy(spec: Any, pool: Any) -> str | None:
    """A batch job has no scheduling, and asks for Spot machines in its resources."""
    strategy = "SPOT" if _at(pool, "spot") is True else _at(spec, "scheduling", "strategy")
    return {"SPOT": "SPOT", "LOW_COST": "SPOT", "FLEX_START": "FLEX_START"}.get(str(strategy))


def _accelerators(pool: Any) -> int:
    replicas = _at(pool, "replicaCount") or _at(pool, "startingReplicaCount") or 1
    return _count(_at(pool, "machineSpec", "acceleratorCount")) * _count(replicas)


def _gpus(role: Any) -> int:
    match = re.search(r"nvidia\.com/gpu=([0-9]+)", _text(_at(role, "resources")) or "")
    return _count(match[1]) * _count(_at(role, "replicas")) if match else 0


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _count(value: Any) -> int:
    return int(value) if re.fullmatch(r"[0-9]{1,9}", str(value)) else 0


def _seconds(value: Any) -> float | None:
    with suppress(ValueError):
        return parse_duration(str(value)) or None
    return None
