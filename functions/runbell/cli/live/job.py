"""The job that the live check starts, and the queries by which Runbell would look for it."""

import secrets
from dataclasses import dataclass, field

from runbell.cli.live.calls import Json
from runbell.core.job.request import DEPLOYMENT_LABEL, JOB_LABEL, TOKEN_LABEL
from runbell.core.job.view import rfc3339

NAME = "runbell-live-check"
MACHINE = "n1-standard-4"
DOLLARS_AN_HOUR = 0.25
"""The machine and its boot disk in us-central1, rounded up."""
LONGEST_RUN = 600
EXIT_STATUS = 42
"""Vertex AI takes this for a permanent error, and does not run the job again."""
ON_STDOUT, ON_STDERR = "runbell-stdout", "runbell-stderr"
READ_MASK = "name,state,labels,createTime,startTime,updateTime"
ENDED = tuple(
    f"JOB_STATE_{state}" for state in ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED", "PARTIALLY_SUCCEEDED")
)


@dataclass(frozen=True)
class CheckJob:
    image: str = "gcr.io/google.com/cloudsdktool/cloud-sdk:slim"
    seconds: float = 30
    env: dict[str, str] = field(default_factory=dict)
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def labels(self) -> dict[str, str]:
        """Its deployment is its own, so that no real one takes it for a twin."""
        return {DEPLOYMENT_LABEL: f"check-{self.token}", JOB_LABEL: NAME, TOKEN_LABEL: self.token}

    @property
    def body(self) -> Json:
        script = (
            f'echo "{ON_STDOUT} $RUNBELL_ID $DERIVED"; echo {ON_STDERR} >&2; '
            f"sleep {self.seconds:g}; exit {EXIT_STATUS}"
        )
        env = {"RUNBELL_ID": NAME, "DERIVED": "from-$(RUNBELL_ID)", **self.env}
        container = {
            "imageUri": self.image,
            "command": ["sh", "-c", script],
            "env": [{"name": name, "value": value} for name, value in env.items()],
        }
        pool = {"machineSpec": {"machineType": MACHINE}, "replicaCount": 1, "containerSpec": container}
        spec = {"workerPoolSpecs": [pool], "scheduling": {"timeout": f"{LONGEST_RUN}s"}}
        return {"displayName": NAME, "labels": self.labels, "jobSpec": spec}

    @property
    def by_token(self) -> str:
        return f'labels.{TOKEN_LABEL}="{self.token}"'

    @property
    def by_both_labels(self) -> str:
        return f"{self._ours} AND {self.by_token}"

    @property
    def unfinished(self) -> str:
        return " AND ".join([self._ours, *(f'state!="{state}"' for state in ENDED)])

    def finished(self, since: float) -> str:
        ended = " OR ".join(f'state="{state}"' for state in ENDED)
        return f'{self._ours} AND create_time>="{rfc3339(since)}" AND ({ended})'

    @property
    def _ours(self) -> str:
        return f'labels.{DEPLOYMENT_LABEL}="{self.labels[DEPLOYMENT_LABEL]}"'
