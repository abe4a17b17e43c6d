"""The ways in which a job can end, and the words in which Vertex AI reports each."""

from typing import NamedTuple

from runbell.emulator.http.errors import Json
from runbell.emulator.world import enums
from runbell.emulator.world.job import PRIMARY, Job
from runbell.emulator.world.kinds import BATCH, PIPELINE

CANCELLED_ERROR = {"code": 1, "message": "CANCELED"}
QUOTA_TEXT = (
    "The following quota metrics exceed quota limits: aiplatform.googleapis.com/custom_model_training_"
)
PREEMPTED_TEXT = f"The replica {PRIMARY} was preempted. Termination reason: STOCKOUT."
_SEE_LOGS = (
    "To find out more about why your job exited please check the logs: "
    "https://console.cloud.google.com/logs/viewer?project={project}&resource=ml_job%2Fjob_id%2F{id}"
)
_AGENT = "service-{project}@gcp-sa-aiplatform-cc.iam.gserviceaccount.com"


class Ending(NamedTuple):
    state: str
    code: int = 0
    text: str = ""
    starts: bool = True


ENDINGS = {
    "succeeded": Ending(enums.SUCCEEDED),
    "failed": Ending(
        enums.FAILED,
        3,
        "The replica {replica} exited with a non-zero status of {status}. Termination reason: {reason}. "
        + _SEE_LOGS,
    ),
    "out_of_memory": Ending(
        enums.FAILED,
        8,
        "Replicas low on memory: workerpool0. Specify a machine with larger memory and try again.",
    ),
    "out_of_disk": Ending(
        enums.FAILED,
        8,
        "Replicas low on disk: workerpool0. Specify a larger bootDiskSizeGb "
        "https://cloud.google.com/vertex-ai/docs/reference/rest/v1/DiskSpec and try again.",
    ),
    "stockout": Ending(
        enums.FAILED,
        14,
        "Resources are insufficient in region: {location}. "
        "Try a different region or use a different accelerator.",
        starts=False,
    ),
    "preempted": Ending(enums.FAILED, 14, PREEMPTED_TEXT),
    "internal": Ending(enums.FAILED, 13, "Internal error occurred for the current attempt."),
    "quota": Ending(enums.FAILED, 8, QUOTA_TEXT + "nvidia_t4_gpus", starts=False),
    "permission": Ending(
        enums.FAILED,
        7,
        f"Vertex AI Service Agent {_AGENT} does not have permission to access Artifact Registry repository.",
        starts=False,
    ),
    "cancelled": Ending(enums.CANCELLED, 1, "CANCELED"),
    "expired": Ending(enums.EXPIRED, starts=False),
    "partial": Ending(enums.PARTIAL),
    "never": Ending(enums.RUNNING),
}
# Where a kind has a code and words of its own. A pipeline's other failures are those of its task.
_OWN_WORDS = {
    (BATCH.collection, "failed"): (
        9,
        "Model server terminated: model server container terminated: \n"
        'exit_code: {status}\nreason: "{reason}"\n. ',
    ),
    (BATCH.collection, "internal"): (13, "INTERNAL"),
    (BATCH.collection, "quota"): (
        8,
        "Quota exhausted. Please reach out to ai-platform-unified-feedback@google.com "
        "for batch prediction quota increase.",
    ),
    (PIPELINE.collection, "internal"): (13, "Internal error happened"),
    (PIPELINE.collection, "permission"): (
        7,
        f"Failed to create pipeline job. Error: Vertex AI Service Agent '{_AGENT}' "
        "should be granted access to the image of a task.",
    ),
}


def fails_in_task(job: Job, end: str) -> bool:
    failed = ENDINGS[end].state == enums.FAILED
    return job.kind is PIPELINE and failed and (job.collection, end) not in _OWN_WORDS


def usual_error(
    job: Job, end: str, status: int = 1, replica: str = PRIMARY, reason: str = "Error"
) -> Json | None:
    if end == "preempted" and job.spec.get("scheduling", {}).get("strategy") == "SPOT":
        end = "stockout"  # Only that the job had been running tells the two apart.
    code, text = _OWN_WORDS.get((job.collection, end), (ENDINGS[end].code, ENDINGS[end].text))
    text = text.format(
        project=job.project_number,
        location=job.location,
        id=job.public_id,
        replica=replica,
        status=status,
        reason=reason,
    )
    return {"code": code, "message": text} if text else None


def as_status(error: str | Json, code: int) -> Json | None:
    if not error:
        return None
    return {"code": code, "message": error} if isinstance(error, str) else dict(error)
