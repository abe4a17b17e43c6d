"""How Vertex AI spells each kind of job. The readers and the adapter both go by this table."""

from typing import NamedTuple

Path = tuple[str, ...]
_ML_JOB = ("ml_job", "job_id")
_TRAINING_PAGE = "agent-platform/locations/{location}/training/{id}"


class States(NamedTuple):
    prefix: str
    live: tuple[str, ...]
    ended: tuple[str, ...]


_PIPELINE_STATES = States(
    "PIPELINE_STATE_",
    ("QUEUED", "PENDING", "RUNNING", "PAUSED", "CANCELLING"),
    ("SUCCEEDED", "FAILED", "CANCELLED"),
)
_JOB_STATES = States(
    "JOB_STATE_",
    (*_PIPELINE_STATES.live, "UPDATING"),
    (*_PIPELINE_STATES.ended, "EXPIRED", "PARTIALLY_SUCCEEDED"),
)


class VertexKind(NamedTuple):
    collection: str
    noun: str
    """As in the client's method names."""
    console_page: str
    client: str = "JobServiceClient"
    states: States = _JOB_STATES
    log_resource: tuple[str, str] = _ML_JOB
    """The resource type that it logs under, and the label that holds its id."""
    spec: Path = ()
    """Where its CustomJobSpec is, if it has one."""
    outputs: tuple[Path, ...] = ()
    """Where it names its output, if not in that spec."""
    inner_job: Path = ()
    """Where it names the job that it wraps. It is then always listed whole."""
    takes_id: bool = False
    in_global: bool = False
    listed_by_update: bool = False
    takes_filters: bool = True
    """If not, its list takes no read mask either."""
    name_key: str = "displayName"


VERTEX_KINDS = {
    "custom": VertexKind("customJobs", "custom_job", _TRAINING_PAGE, spec=("jobSpec",)),
    "tuning": VertexKind(
        "hyperparameterTuningJobs", "hyperparameter_tuning_job", _TRAINING_PAGE, spec=("trialJobSpec",)
    ),
    "batch": VertexKind(
        "batchPredictionJobs",
        "batch_prediction_job",
        "agent-platform/locations/{location}/batch-predictions/{id}",
        outputs=(
            ("outputConfig", "gcsDestination", "outputUriPrefix"),
            ("outputConfig", "bigqueryDestination", "outputUri"),
        ),
        in_global=True,
        listed_by_update=True,
    ),
    "pipeline": VertexKind(
        "pipelineJobs",
        "pipeline_job",
        "vertex-ai/locations/{location}/pipelines/runs/{id}",
        "PipelineServiceClient",
        _PIPELINE_STATES,
        ("aiplatform.googleapis.com/PipelineJob", "pipeline_job_id"),
        outputs=(("runtimeConfig", "gcsOutputDirectory"),),
        takes_id=True,
    ),
    "training_pipeline": VertexKind(
        "trainingPipelines",
        "training_pipeline",
        _TRAINING_PAGE,
        "PipelineServiceClient",
        _PIPELINE_STATES,
        spec=("trainingTaskInputs",),
        inner_job=("trainingTaskMetadata", "backingCustomJob"),
    ),
    "model_tuning": VertexKind(
        "tuningJobs",
        "tuning_job",
        "vertex-ai/generative/language/locations/{location}/tuning/tuningJob/{id}",
        "GenAiTuningServiceClient",
        takes_filters=False,
        name_key="tunedModelDisplayName",
    ),
}
KIND_OF_COLLECTION = {kind.collection: name for name, kind in VERTEX_KINDS.items()}
