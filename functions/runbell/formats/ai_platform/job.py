"""A job with a `trainingInput`, as a custom job or a tuning job."""

from dataclasses import replace

from runbell.core.job.request import Body
from runbell.formats.ai_platform.cluster import ROLE_KEYS, read_pools
from runbell.formats.ai_platform.program import JOB_DIR
from runbell.formats.ai_platform.study import add_study
from runbell.formats.document.fields import Field
from runbell.formats.names import read_location, read_name, read_output
from runbell.formats.parsed_job import MISPLACED, ParsedJob, Setup
from runbell.formats.vertex.custom import parsed_custom_job
from runbell.formats.vertex.job_spec import vary_spec
from runbell.formats.vertex.protos import Message, descriptor, read_duration, read_message
from runbell.formats.vertex.tuning import tuning_draft

_OUTPUT_ONLY = (
    "createTime",
    "startTime",
    "endTime",
    "state",
    "errorMessage",
    "etag",
    "jobPosition",
    "trainingOutput",
)
_KEYS = (
    *ROLE_KEYS,
    "scaleTier",
    "region",
    "args",
    "packageUris",
    "pythonModule",
    "runtimeVersion",
    "pythonVersion",
    "jobDir",
    "scheduling",
    "serviceAccount",
    "network",
    "enableWebAccess",
    "encryptionConfig",
    "useChiefInTfConfig",
    "hyperparameters",
)


def read(field: Field, setup: Setup) -> ParsedJob:
    outer = field.members(("jobId", "trainingInput", "labels", *_OUTPUT_ONLY), hints=MISPLACED)
    if "jobId" in outer:
        read_name(outer["jobId"])
    given = outer["trainingInput"].members(_KEYS)
    spec = _read_spec(Message(outer["trainingInput"], given))
    job = Message(field, outer)
    if "encryptionConfig" in given:
        job["encryptionSpec"] = read_message(given["encryptionConfig"], descriptor("EncryptionSpec"))
    if "hyperparameters" in given:
        add_study(job, given["hyperparameters"])
        job["trialJobSpec"] = spec
        if "jobDir" in given:
            given["jobDir"].warn(
                f"every trial gets the same {JOB_DIR}. Write to $AIP_MODEL_DIR, which is its own"
            )
        parsed = tuning_draft(job, setup)
    else:
        job["jobSpec"] = spec
        parsed = parsed_custom_job(job, setup)
    location = read_location(given["region"]) if "region" in given else None
    return replace(parsed, location=location, vary=_vary)


def _read_spec(training: Message) -> Message:
    given = training.given
    spec = Message(training.field, given, workerPoolSpecs=read_pools(training))
    if "jobDir" in given:
        spec["baseOutputDirectory"] = {"outputUriPrefix": read_output(given["jobDir"])}
    if "scheduling" in given and (timeout := _read_scheduling(given["scheduling"])):
        spec["scheduling"] = {"timeout": timeout}
    for key in ("serviceAccount", "network"):
        if key in given and (text := given[key].text()):
            spec[key] = text
    if "enableWebAccess" in given:
        spec["enableWebAccess"] = given["enableWebAccess"].boolean()
    if chief := given.get("useChiefInTfConfig"):
        _leave_out(
            chief, is_set=chief.boolean(), way_out="Remove it, and read the role's name from TF_CONFIG"
        )
    return spec


def _read_scheduling(field: Field) -> str | None:
    given = field.members(("maxRunningTime", "maxWaitTime", "priority"))
    if wait := given.get("maxWaitTime"):
        way_out = (
            f"Put the job under job:, and write limits: {{queue: {read_duration(wait) or '1h'}}} beside it"
        )
        _leave_out(wait, is_set=True, way_out=way_out)
    if priority := given.get("priority"):
        _leave_out(
            priority, is_set=priority.integer(0, 1000) != 0, way_out="Remove it, and start urgent jobs first"
        )
    return read_duration(given["maxRunningTime"]) if "maxRunningTime" in given else None


def _leave_out(field: Field, *, is_set: bool | None, way_out: str) -> None:
    """Only a default value can go with no more than a warning."""
    if is_set:
        field.refuse(f"has no equivalent on Vertex AI. {way_out}")
    else:
        field.warn("is left out, since it has no equivalent on Vertex AI")


def _vary(body: Body, change: dict[str, Field]) -> None:
    """As for any job, but the argument that names the output directory follows it."""
    spec = body.get("jobSpec") or body["trialJobSpec"]
    old = spec.get("baseOutputDirectory", {}).get("outputUriPrefix")
    vary_spec(spec, change)
    for pool in spec["workerPoolSpecs"]:
        args = (pool.get("containerSpec") or pool.get("pythonPackageSpec") or {}).get("args", [])
        if args[-2:] == [JOB_DIR, old]:
            args[-1] = spec["baseOutputDirectory"]["outputUriPrefix"]
