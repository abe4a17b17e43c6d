"""What jobs and queues have cost. A server of release 0.1 does not say, and then nothing is shown."""

from collections.abc import Mapping
from typing import Any

from runbell.core.money.cost import dollars
from runbell.core.queues import wording

ESTIMATE = "(estimate at list prices)"


def usd(job: Mapping[str, Any]) -> float | None:
    found: float | None = (job.get("cost") or {}).get("usd")
    return found


def amount(job: Mapping[str, Any]) -> str:
    found = usd(job)
    return "unknown" if found is None else dollars(found)


def cost(job: Mapping[str, Any]) -> str | None:
    if not job.get("cost"):
        return "unknown" if "cost" in job else None
    so_far = "" if job.get("ended_at") else " so far"
    return f"{amount(job)}{so_far}, at {dollars(job['cost']['per_hour'])} an hour {ESTIMATE}"


def spending(queue: Mapping[str, Any]) -> str:
    cap = f" of {dollars(queue['budget']['usd'])}" if queue["budget"] else ""
    return f"{dollars(queue['spent_usd'])}{cap} {wording.period(queue)}"
