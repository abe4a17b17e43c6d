"""Vertex AI's links, log filters and error texts, for the pure rules."""

from urllib.parse import quote

from runbell.adapters.vertex import error_text
from runbell.core.diagnosis.account import Account
from runbell.core.job.record import Attempt, Job
from runbell.core.job.remote import Remote, remote_id
from runbell.formats.vertex.kinds import VERTEX_KINDS

_CONSOLE = "https://console.cloud.google.com"


class VertexDialect:
    def links(self, job: Job, attempt: Attempt) -> dict[str, str]:
        if attempt.remote_name is None:
            return {}
        location, project = job.placement_of(attempt.number).location, quote(job.project, safe="")
        remote = quote(remote_id(attempt.remote_name), safe="")
        page = VERTEX_KINDS[job.kind].console_page.format(location=location, id=remote)
        links = {"console": f"{_CONSOLE}/{page}?project={project}"}
        if job.traits.logs:
            query = quote(log_filter(job.kind, [remote]), safe="")
            links["logs"] = f"{_CONSOLE}/logs/query;query={query}?project={project}"
        if job.tensorboard:
            run = quote(f"{job.tensorboard}/experiments/{remote}".replace("/", "+"), safe="+")
            links["tensorboard"] = f"https://{location}.tensorboard.googleusercontent.com/experiment/{run}"
        return links

    def read_error(self, remote: Remote) -> Account:
        """A pipeline's own error only names its tasks, so the failed task's takes its place."""
        if task := remote.failed_task:
            return error_text.read_error(task.error, task.error_code)._replace(tasks=task.name)
        return error_text.read_error(remote.error, remote.error_code)


def log_filter(kind: str, ids: list[str]) -> str:
    """The Cloud Logging query for remote jobs of one kind."""
    resource, label = VERTEX_KINDS[kind].log_resource
    quoted = " OR ".join('"' + each.replace("\\", "").replace('"', "") + '"' for each in ids)
    any_of = quoted if len(ids) == 1 else f"({quoted})"
    return f'resource.type="{resource}" AND resource.labels.{label}={any_of}'
