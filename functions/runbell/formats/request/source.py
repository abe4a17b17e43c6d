"""`source` and `setup`, which put the start-up script before the program of each container."""

import re
from dataclasses import replace

from runbell.core.job.request import Body
from runbell.core.staging import ASSUMED
from runbell.core.startup import archive_uri, started_by_script
from runbell.formats.context import Context
from runbell.formats.document.fields import Field
from runbell.formats.parsed_job import ParsedJob
from runbell.formats.vertex.output import job_spec_of

_ARCHIVE = re.compile(r"gs://[a-z0-9][a-z0-9._-]*(/(?!\.\.?/)[^/\s]+)+\.(tar\.gz|tgz)")


def with_startup(parsed: ParsedJob, given: dict[str, Field], context: Context) -> ParsedJob:
    """Fallbacks are made from the body that this returns, so they get the same archive."""
    field = given.get("source") or given.get("setup")
    if field is None:
        return parsed
    archive = _read_archive(given["source"], context) if "source" in given else ""
    setup = (given["setup"].verbatim() or "").strip() if "setup" in given else ""
    if parsed.kind not in ("custom", "tuning"):
        field.refuse(f"does not fit a {parsed.kind} job. Remove it")
    if not (archive or setup) or not (spec := job_spec_of(parsed.body)):
        return parsed
    pools = [_started(pool, archive, setup, field) for pool in spec.get("workerPoolSpecs", [])]
    key = "jobSpec" if "jobSpec" in parsed.body else "trialJobSpec"
    return replace(parsed, body={**parsed.body, key: {**spec, "workerPoolSpecs": pools}})


def _read_archive(field: Field, context: Context) -> str:
    text = field.text()
    if text is None or _ARCHIVE.fullmatch(text):
        return text or ""
    if not text.strip():
        field.refuse("is empty. Name a folder, such as ., or remove the key")
    elif "://" in text:
        field.refuse("is neither a folder nor an archive. Write an archive like gs://BUCKET/code.tar.gz")
    elif context.packs_folders:
        return archive_uri(ASSUMED, "HASH")
    else:
        field.refuse(
            "is a folder, which the server cannot see. Send the request with `runbell submit` or "
            "`Client.submit`, which upload it, or name an archive, like gs://BUCKET/code.tar.gz"
        )
    return ""


def _started(pool: Body, archive: str, setup: str, field: Field) -> Body:
    if "pythonPackageSpec" in pool:
        field.refuse("does not fit a pythonPackageSpec, which brings its own code. Use a containerSpec")
    container = pool.get("containerSpec")
    # Google's Reduction Server runs none of the user's code.
    if not container or "/training/reductionserver" in (container.get("imageUri") or ""):
        return pool
    program = [word or "" for key in ("command", "args") for word in container.get(key) or ()]
    if not program or not program[0] or program[0].startswith("-"):
        field.refuse(
            "replaces the image's ENTRYPOINT, so each container needs a command. "
            "Give one, as in `command: [python, train.py]` or `-- python train.py`"
        )
    return {**pool, "containerSpec": {**container, **started_by_script(program, archive, setup)}}
