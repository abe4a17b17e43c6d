"""Submarine has no pages to link to, and gives no reason for a failure."""

from runbell.core.diagnosis.account import Account
from runbell.core.job.record import Attempt, Job
from runbell.core.job.remote import Remote


class SubmarineDialect:
    def links(self, job: Job, attempt: Attempt) -> dict[str, str]:
        return {}

    def read_error(self, remote: Remote) -> Account:
        return Account("")
