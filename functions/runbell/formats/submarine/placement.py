"""What an experiment runs on."""

import re
from typing import Any

from runbell.core.job.request import Body, Placement
from runbell.formats.loose_json import at, count, text


def placement_of(kind: str, location: str, body: Body) -> Placement:
    roles = list(spec.values()) if isinstance(spec := body.get("spec"), dict) else []
    replicas = sum(count(at(role, "replicas")) for role in roles)
    return Placement(location=location, accelerators=sum(map(_gpus, roles)), replicas=replicas or None)


def _gpus(role: Any) -> int:
    match = re.search(r"nvidia\.com/gpu=([0-9]+)", text(at(role, "resources")) or "")
    return count(match[1]) * count(at(role, "replicas")) if match else 0
