"""Cloud Storage's notifications. Their attributes say all that is needed, so the payload may be absent."""

import re
from collections.abc import Mapping

from runbell.core.errors import InvalidInput
from runbell.core.model import Instant
from runbell.core.schedules.arrivals import Arrival


def is_notification(attributes: Mapping[str, str]) -> bool:
    return "eventType" in attributes or "bucketId" in attributes


def arrival_in(attributes: Mapping[str, str], created_at: Instant, now: Instant) -> Arrival | None:
    """None if no file has arrived, as for a deletion or the console's stand-in for a folder."""
    bucket, name = attributes.get("bucketId", ""), attributes.get("objectId", "")
    if attributes.get("eventType") != "OBJECT_FINALIZE" or name.endswith("/"):
        return None
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,221}", bucket):
        raise InvalidInput("A notification's bucketId is a bucket's name.")
    if not re.fullmatch("[^\0\r\n\ud800-\udfff]{1,1024}", name):
        raise InvalidInput("A notification's objectId is an object's name.")
    generation = attributes.get("objectGeneration", "")
    if not re.fullmatch(r"[0-9]{1,20}", generation):
        generation = f"{max(created_at, 0) * 1e6:.0f}"
    return Arrival(uri=f"gs://{bucket}/{name}", generation=generation, created_at=created_at, heard_at=now)
