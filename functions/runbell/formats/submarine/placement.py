"""What an experiment runs on."""

import re
from typing import Any

from runbell.core.job.request import Body, Placement, Pool
from runbell.formats.loose_json import at, count, text


def placement_of(kind: str, location: str, body: Body) -> Placement:
    roles = list(spec.values()) if isinstance(spec := body.get("spec"), dict) else []
    pools = tuple(pool for pool in map(_pool, roles) if pool.replicas)
    images = (text(at(owner, "image")) for owner in (*roles[:1], body.get("environment")))
    return Placement(
        location=location,
        image=next(filter(None, images), None),
        accelerators=sum(pool.accelerators for pool in pools),
        replicas=sum(pool.replicas for pool in pools) or None,
        pools=pools,
    )


def _pool(role: Any) -> Pool:
    gpus = re.search(r"nvidia\.com/gpu=([0-9]+)", text(at(role, "resources")) or "")
    return Pool(accelerator_count=count(gpus[1]) if gpus else 0, replicas=count(at(role, "replicas")))
