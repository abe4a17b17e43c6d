"""What one of Vertex AI's jobs runs on, and is called."""

from contextlib import suppress
from typing import Any

from runbell.core.duration import parse_duration
from runbell.core.job.request import Body, Placement
from runbell.core.kinds import Kind
from runbell.formats.loose_json import at, count, text
from runbell.formats.vertex.kinds import VERTEX_KINDS


def placement_of(kind: Kind, location: str, body: Body) -> Placement:
    where = VERTEX_KINDS[kind]
    spec = at(body, *where.spec) if where.spec else None
    pools = at(spec, "workerPoolSpecs") if where.spec else [at(body, "dedicatedResources")]
    pools = pools if isinstance(pools, list) and pools else [None]
    machine = at(pools[0], "machineSpec")
    model, each = text(at(machine, "acceleratorType")), count(at(machine, "acceleratorCount"))
    outputs = [
        text(at(spec, "baseOutputDirectory", "outputUriPrefix")),
        *(text(at(body, *path)) for path in where.outputs),
    ]
    return Placement(
        location=location,
        machine=text(at(machine, "machineType")),
        accelerator=f"{model}:{each}" if model and each else None,
        accelerators=sum(map(_accelerators, pools)),
        replicas=sum(_replicas(pool) for pool in pools if pool) or None,
        strategy=_strategy(spec, pools[0]),
        output=next(filter(None, outputs), None),
        timeout=_seconds(at(spec, "scheduling", "timeout")),
    )


def display_name_of(kind: Kind, body: Body) -> str:
    return text(body.get(VERTEX_KINDS[kind].name_key)) or ""


def tensorboard_of(body: Body) -> str | None:
    return text(at(body, "jobSpec", "tensorboard"))


def _strategy(spec: Any, pool: Any) -> str | None:
    """A batch job has no scheduling, and asks for Spot machines in its resources."""
    strategy = "SPOT" if at(pool, "spot") is True else at(spec, "scheduling", "strategy")
    return {"SPOT": "SPOT", "LOW_COST": "SPOT", "FLEX_START": "FLEX_START"}.get(str(strategy))


def _replicas(pool: Any) -> int:
    return count(at(pool, "replicaCount") or at(pool, "startingReplicaCount") or 1)


def _accelerators(pool: Any) -> int:
    return count(at(pool, "machineSpec", "acceleratorCount")) * _replicas(pool)


def _seconds(value: Any) -> float | None:
    with suppress(ValueError):
        return parse_duration(str(value)) or None
    return None
