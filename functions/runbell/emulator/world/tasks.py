"""A pipeline's one simulated task. Its custom job is a view of the pipeline's own timeline."""

from dataclasses import replace

from runbell.emulator.http import wire
from runbell.emulator.http.errors import Json
from runbell.emulator.world import enums
from runbell.emulator.world.job import Job, Step
from runbell.emulator.world.kinds import CUSTOM

_STATES = {enums.SUCCEEDED: "SUCCEEDED", enums.FAILED: "FAILED", enums.CANCELLED: "CANCELLED"}


def default_name(pipeline: Job) -> str:
    match pipeline.body:
        case {"pipelineSpec": {"root": {"dag": {"tasks": dict(tasks)}}}} if tasks:
            return str(list(tasks)[-1])
    return "train"


def job_id(pipeline: Job) -> str:
    return str(int(pipeline.id) + 1)


def custom_job(pipeline: Job) -> Job:
    """It keeps the pipeline's private id, under which the log lines are stored."""
    steps = [Step(step.at, step.state, step.task_error or step.error) for step in pipeline.steps]
    body = {"displayName": pipeline.task}
    return replace(pipeline, collection=CUSTOM.collection, chosen_id=job_id(pipeline), body=body, steps=steps)


def dag_error(pipeline: Job) -> Json:
    text = (
        f"The DAG failed because some tasks failed. The failed tasks are: [{pipeline.task}].; "
        f"Job (project_id = {pipeline.project}, job_id = {pipeline.id}) is failed due to the above error.; "
        f"Failed to handle the job: {{project_number = {pipeline.project_number}, job_id = {pipeline.id}}}"
    )
    return {"code": 9, "message": text}


def detail(pipeline: Job, started: int) -> Json:
    """The graph as a whole comes first, as a task that has no job and only repeats the pipeline's error."""
    step = pipeline.steps[pipeline.reached]
    shared = {"state": _STATES.get(str(step.state), "RUNNING"), "startTime": wire.format_time(started)}
    if pipeline.ended is not None:
        shared["endTime"] = wire.format_time(pipeline.ended)
    graph: Json = {"taskId": pipeline.id, "taskName": pipeline.public_id, **shared}
    task: Json = {
        "taskId": job_id(pipeline),
        "parentTaskId": pipeline.id,
        "taskName": pipeline.task,
        "executorDetail": {"containerDetail": {"mainJob": custom_job(pipeline).name}},
        **shared,
    }
    if step.task_error:
        graph["error"], task["error"] = step.error, step.task_error
    elif step.state == enums.FAILED:  # The pipeline failed for a reason of its own.
        task["state"] = "CANCELLED"
    return {"taskDetails": [graph, task]}
