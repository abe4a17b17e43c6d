"""Showing what a job ran, and running it again with changes."""

from datetime import UTC, datetime

from runbell import formats
from runbell.core.api import replies
from runbell.core.errors import Conflict, InvalidInput
from runbell.core.ids import derived_id
from runbell.core.job.record import Job
from runbell.core.masking import mask_request, mask_within
from runbell.handlers.jobs import submit
from runbell.handlers.records import job_records
from runbell.handlers.records.stored_request import StoredRequest, load_request
from runbell.handlers.services import Services


def show_request(services: Services, job_id: str) -> replies.JobRequest:
    job = job_records.require(services, job_id).job
    document, stored = _load(services, job, "show")
    secrets, body = stored.secrets, stored.bodies[job.variant(len(job.attempts))]
    return {
        "request": formats.shown_request(document, secrets),
        "body": mask_within(mask_request(body), secrets),
    }


def rerun(
    services: Services,
    job_id: str,
    new_id: str | None,
    changes: formats.Document | None = None,
    *,
    by: str | None = None,
) -> submit.Accepted:
    job = job_records.require(services, job_id).job
    document, stored = _load(services, job, "run again")
    changed = formats.change_request(document, changes, stored.secrets)
    # A rerun is the caller's own job, so it must remember whose secrets it carries.
    keepers = job.secrets_of or (job.submitted_by, *filter(None, [job.owner]))
    borrows = changed.keeps_secrets and by not in keepers
    if borrows and changed.changes_code:
        whose = next(filter(None, reversed(keepers)), "someone else")
        raise Conflict(
            f"Job {job.id} holds values that are hidden from you and belong to {whose}. Other code, "
            "arguments or env could print them. Give all of env anew, and each other value that "
            f"`runbell status {job.id} --request` shows as ***."
        )
    if changes and changes.to_value().get("id") not in (None, formats.given_id(document)):
        raise InvalidInput("changes.id: does not name the new job. Give id beside changes")
    unique, now = services.new_token()[:8], datetime.fromtimestamp(services.clock(), UTC)
    name = job.name
    if (renamed := formats.given_name(changed.document)) != formats.given_name(document):
        name = renamed or name
    document = formats.with_id(changed.document, new_id or derived_id(name, unique))
    where = submit.context(services, unique, now, job.name)
    if formats.resolve_id(document, where) == job.id:
        raise Conflict(f"A rerun is a new job, so it needs an id other than {job.id}.")
    secrets_of = keepers if borrows else None
    return submit.submit(services, document, where, by=by, rerun_of=job.id, secrets_of=secrets_of)


def _load(services: Services, job: Job, purpose: str) -> tuple[formats.Document, StoredRequest]:
    stored = load_request(services, job.id)
    if stored.document is None:
        raise Conflict(f"Job {job.id} was started elsewhere, so Runbell has no request to {purpose}.")
    return formats.load_stored(stored.document, job.id), stored
