"""What a model's resource name says about a batch job."""

import re

from runbell.core.job.request import Body
from runbell.formats.names import GLOBAL, LOCATION

_PARENT = "projects/[^/]+/locations/[^/]+/"


def is_model_name(model: str) -> bool:
    return is_publishers(model) or re.fullmatch(f"{_PARENT}models/[^/]+", model) is not None


def is_publishers(model: str) -> bool:
    return re.fullmatch(f"({_PARENT})?publishers/[^/]+/models/[^/]+", model) is not None


def region_of_model(model: str) -> str | None:
    match = re.search(rf"/locations/({LOCATION}|{GLOBAL}(?=/publishers/))/(models|publishers)/", model)
    return match[1] if match else None


def is_served_by_google(job: Body) -> bool:
    """As Gemini is. A publisher's open model can instead run in a container on the job's own machines."""
    model = job.get("model", "")
    return is_publishers(model) and ("/models/gemini" in model or "dedicatedResources" not in job)
