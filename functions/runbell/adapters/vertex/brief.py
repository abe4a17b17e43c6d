"""Reading a page of jobs in brief, straight from its JSON.

Every tick reads every running job this way. Parsing them into protobufs would be most of its cost.
"""

import json
from datetime import datetime
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from runbell.adapters.vertex.resources import PHASES, instant
from runbell.core.job.remote import Phase, Remote
from runbell.core.job.request import DEPLOYMENT_LABEL, TOKEN_LABEL
from runbell.core.model import Instant
from runbell.formats.vertex.kinds import VertexKind

READ_MASK = "name,state,labels,createTime,startTime,updateTime"

_STATE_NAMES = (
    *("QUEUED", "PENDING", "RUNNING", "SUCCEEDED", "FAILED", "CANCELLING", "CANCELLED", "PAUSED"),
    *("EXPIRED", "UPDATING", "PARTIALLY_SUCCEEDED"),
)
# A state may come as its number or as its name.
_PHASES: dict[int | str, Phase] = {
    spelling: PHASES[number]
    for number, name in enumerate(_STATE_NAMES, 1)
    for spelling in (number, str(number), f"JOB_STATE_{name}", f"PIPELINE_STATE_{name}")
}


def read_page(kind: VertexKind, content: bytes) -> tuple[list[Remote], str]:
    """The jobs, and the next page's token. Raises ValueError for anything that is not such a page."""
    try:
        page = json.loads(content)
        return [_read_job(job) for job in _field(page, kind.collection, list)], _field(
            page, "nextPageToken", str
        )
    except (AttributeError, TypeError, RecursionError) as error:
        raise ValueError("The page has another shape.") from error


def _read_job(job: dict[str, Any]) -> Remote:
    labels = _field(job, "labels", dict)
    "".join(labels.values())  # The quickest check that all are text.
    return Remote(
        name=_field(job, "name", str),
        phase=_PHASES.get(job.get("state", 0), "unknown"),
        updated_at=_instant(job.get("updateTime")),
        created_at=_instant(job.get("createTime")),
        started_at=_instant(job.get("startTime")),
        deployment=labels.get(DEPLOYMENT_LABEL),
        token=labels.get(TOKEN_LABEL),
        labels=labels,
    )


def _field(parent: dict[str, Any], key: str, kind: type) -> Any:
    value = parent.get(key)
    if type(value) is kind:
        return value
    if value is None:
        return kind()
    raise TypeError(key)


def _instant(text: str | None) -> Instant | None:
    """The very same float as the protobuf gives, since a difference would count as a change to the job."""
    if text is None:
        return None
    if not text.endswith("Z"):
        stamp = Timestamp()
        stamp.FromJsonString(text)
        return instant(stamp)
    # A datetime alone would drop the nanoseconds.
    seconds = datetime.fromisoformat(text[:19] + "Z").timestamp()
    return seconds + float("0" + text[19:-1]) if seconds else None
