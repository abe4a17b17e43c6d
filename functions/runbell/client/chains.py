"""Where a chain stands, going by one of its steps. Release 0.1 gives none of these fields."""

from runbell.client.transport import Json

_RESULTS_WITH_NO_NEXT_STEP = {"failed": "failed", "skipped": "cancelled"}


def follow_ups(job: Json) -> dict[str, str]:
    return job.get("follow_ups") or {}


def owes_work(job: Json) -> bool:
    return "pending" in follow_ups(job).values()


def leads_on(job: Json) -> bool:
    """Whether a later step has started, or still may."""
    return bool(job.get("next")) or follow_ups(job).get("then") == "pending"


def result_of(last_step: Json) -> str:
    """Its state, unless it ended well and the step after it never started."""
    state: str = last_step["state"]
    if state not in ("succeeded", "stopped"):
        return state
    return _RESULTS_WITH_NO_NEXT_STEP.get(follow_ups(last_step).get("then", ""), state)
