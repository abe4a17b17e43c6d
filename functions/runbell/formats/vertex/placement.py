"""What one of Vertex AI's jobs runs on, and is called."""

import math
import re
from contextlib import suppress
from typing import Any

from runbell.core.duration import parse_duration
from runbell.core.job.request import Body, Placement, Pool
from runbell.core.kinds import Kind
from runbell.formats.loose_json import at, count, text
from runbell.formats.vertex.kinds import VERTEX_KINDS
from runbell.formats.vertex.machines import built_in


def placement_of(kind: Kind, location: str, body: Body) -> Placement:
    where = VERTEX_KINDS[kind]
    spec = at(body, *where.spec) if where.spec else None
    given = at(spec, "workerPoolSpecs") if where.spec else [at(body, "dedicatedResources")]
    given = given if isinstance(given, list) and given else [None]
    read = [_pool(pool, _parallel_trials(body)) for pool in given]
    first, pools = read[0], tuple(pool for pool in read if pool.replicas)
    model, each = first.accelerator_type, first.accelerator_count
    outputs = [
        text(at(spec, "baseOutputDirectory", "outputUriPrefix")),
        *(text(at(body, *path)) for path in where.outputs),
    ]
    return Placement(
        location=location,
        image=_image(given[0]),
        machine=first.machine,
        accelerator=f"{model}:{each}" if model and each else None,
        accelerators=sum(pool.accelerators for pool in pools),
        replicas=sum(pool.replicas for pool in pools) or None,
        pools=pools,
        persistent=bool(text(at(spec, "persistentResourceId"))) or None,
        strategy=_strategy(spec, given[0]),
        output=next(filter(None, outputs), None),
        timeout=_seconds(at(spec, "scheduling", "timeout")),
    )


def display_name_of(kind: Kind, body: Body) -> str:
    return text(body.get(VERTEX_KINDS[kind].name_key)) or ""


def tensorboard_of(body: Body) -> str | None:
    return text(at(body, "jobSpec", "tensorboard"))


def _image(pool: Any) -> str | None:
    return text(at(pool, "containerSpec", "imageUri") or at(pool, "pythonPackageSpec", "executorImageUri"))


def _strategy(spec: Any, pool: Any) -> str | None:
    """A batch job has no scheduling, and asks for Spot machines in its resources."""
    strategy = "SPOT" if at(pool, "spot") is True else at(spec, "scheduling", "strategy")
    return {"SPOT": "SPOT", "LOW_COST": "SPOT", "FLEX_START": "FLEX_START"}.get(str(strategy))


def _parallel_trials(body: Body) -> int:
    parallel = count(body.get("parallelTrialCount")) or 1
    return min(parallel, count(body.get("maxTrialCount")) or parallel)


def _pool(pool: Any, trials: int) -> Pool:
    spec = at(pool, "machineSpec")
    machine = text(at(spec, "machineType"))
    model, each = built_in(machine or "")
    stated = text(at(spec, "acceleratorType"))
    each = _chips(at(spec, "tpuTopology")) or count(at(spec, "acceleratorCount")) or each
    # A skipped pool has neither a count nor a machine.
    replicas = count(at(pool, "replicaCount") or at(pool, "startingReplicaCount") or (1 if spec else 0))
    return Pool(
        machine=machine,
        accelerator_type=(model if stated in (None, "ACCELERATOR_TYPE_UNSPECIFIED") else stated)
        if each
        else None,
        accelerator_count=each,
        replicas=replicas * trials,
        disk_type=text(at(pool, "diskSpec", "bootDiskType")),
        disk_gib=count(at(pool, "diskSpec", "bootDiskSizeGb")) or None,
    )


def _chips(topology: Any) -> int:
    """One replica is a whole TPU slice, such as 4x4, however many hosts that takes."""
    is_shape = re.fullmatch(r"[0-9]{1,3}(x[0-9]{1,3}){1,2}", str(topology))
    return math.prod(map(int, topology.split("x"))) if is_shape else 0


def _seconds(value: Any) -> float | None:
    with suppress(ValueError):
        return parse_duration(str(value)) or None
    return None
