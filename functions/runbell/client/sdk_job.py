"""A job of Google's SDK as a request. The SDK is slow to import, so only the caller's own copy is used."""

import sys
from collections.abc import Mapping
from typing import Any

from runbell.core.errors import InvalidInput

_NESTED = ("request", "then")


def without_sdk_job(given: object) -> object:
    """Rewrites an `aiplatform.CustomJob` that is a request or its `job`, also in a schedule or `then`."""
    sdk = sys.modules.get("google.cloud.aiplatform")
    if sdk is None or not hasattr(sdk, "CustomJob"):  # Another thread may be importing it.
        return given
    if isinstance(given, sdk.CustomJob):
        return _request(sdk, given)
    if isinstance(given, Mapping):
        given = {key: without_sdk_job(each) if key in _NESTED else each for key, each in given.items()}
    if isinstance(given, Mapping) and isinstance(given.get("job"), sdk.CustomJob):
        own = {key: value for key, value in given.items() if key != "job" and value is not None}
        return _request(sdk, given["job"]) | own
    return given


def _request(sdk: Any, job: Any) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict

    # The SDK's public accessors raise until the job has been created.
    resource = job._gca_resource
    if resource.name or not job._are_futures_done():
        raise InvalidInput(
            "job: this CustomJob has already been run. Make a new one and submit it in place of run(), "
            "or follow this one with add_watch(job.resource_name)"
        )
    body = MessageToDict(type(resource).pb(resource))
    # `run` would take these two from `aiplatform.init`.
    defaults = sdk.initializer.global_config
    for key, value in (("serviceAccount", defaults.service_account), ("network", defaults.network)):
        if value:
            body["jobSpec"].setdefault(key, value)
    return {"project": job.project, "location": job.location, "job": body}
