"""A schedule's `on_upload`, and `RUNBELL_OBJECT` in its request."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from runbell.core.errors import Conflict, InvalidInput
from runbell.core.job.request import Request
from runbell.core.schedules.arrivals import OnUpload
from runbell.formats.context import Context
from runbell.formats.document.fields import Field
from runbell.formats.document.nodes import Entries, Node, literally
from runbell.formats.document.reading import Document, substitute
from runbell.formats.request.reading import read_request
from runbell.formats.request.steps import variables_in
from runbell.formats.vertex.output import job_spec_of

OBJECT = "RUNBELL_OBJECT"
MAX_QUIET = 86400
_SAMPLE = "an-uploaded-object"
_INTERPRETER = re.compile(r"(.*/)?((ba|da|a|z|k)?sh|python[0-9.]*)")
_BY_ENV = f'Pass it as env: {{DATA: "${{{OBJECT}}}"}}, and read DATA there'


def read_on_upload(field: Field, *, has_cron: bool) -> OnUpload | None:
    given = field.members(("prefix", "suffix", "quiet"))
    values: dict[str, Any] = {}
    if "prefix" in given:
        problem = "is not a place in Cloud Storage. Write it like gs://acme-data/churn/"
        prefix = given["prefix"].matching(r"gs://[a-z0-9][a-z0-9._-]{1,221}(/[^\x00-\x1f]{0,1024})?", problem)
        values["prefix"] = prefix if prefix is None or "/" in prefix[5:] else f"{prefix}/"
    elif isinstance(field.node, Entries):
        field.refuse("has no prefix. Add prefix: gs://BUCKET/FOLDER/")
    if "suffix" in given:
        problem = "cannot end a file's name. Write it like _SUCCESS or .csv"
        values["suffix"] = given["suffix"].matching(r"[^\x00-\x1f]{0,1024}(?<!/)", problem)
    for key in [key for key, text in values.items() if text and "*" in text]:
        given[key].refuse("takes no wildcard. Put what comes before it in prefix, and what follows in suffix")
    if "quiet" in given:
        values["quiet"] = 0.0 if given["quiet"].is_none else given["quiet"].duration()
        if (values["quiet"] or 0) > MAX_QUIET:
            given["quiet"].refuse("is too long. Write 1d or less, or give the schedule a cron")
        elif has_cron:
            given["quiet"].warn("has no effect beside cron, whose slots say when a run starts. Remove it")
    return OnUpload(**values) if "prefix" in values and None not in values.values() else None


def with_object(doc: Document, uri: str | None) -> Document:
    """Fills in the object in every step, but for `setup`. Raises Conflict if it is needed and unknown."""
    if uri is None and OBJECT in variables_in(replace(doc, root=_with_setups(doc.root, None))):
        raise Conflict(
            f"The request uses ${{{OBJECT}}}, and nothing has been uploaded yet. Upload a file first."
        )
    filled = substitute(doc, {OBJECT: literally(uri or "")})
    return replace(doc, root=_with_setups(filled.root, doc.root))


def read_watching_request(doc: Document, watched: OnUpload, context: Context, field: Field) -> Request:
    """The request with a made-up object. Its clashes with `on_upload` are reported at `field`."""
    request = read_request(with_object(doc, f"{watched.prefix}{_SAMPLE}{watched.suffix}"), context)
    if problem := own_output_problem(request, watched):
        field.refuse(problem)
    for step in (request, *request.later):
        if any(_SAMPLE in script for script in _scripts(step)):
            doc_field = replace(doc.field(), report=field.report)
            doc_field.refuse(
                f"has ${{{OBJECT}}} in a -c script, where a file's name would run as code. {_BY_ENV}"
            )
    node: Node | None = doc.root
    while isinstance(node, Entries):
        if (setup := node.find("setup")) and OBJECT in variables_in(Document(setup)):
            field.warn(f"${{{OBJECT}}} is not filled into setup, since uploaders choose it. {_BY_ENV}")
        node = node.find("then")
    return request


def refuse_own_output(doc: Document, watched: OnUpload, context: Context) -> None:
    """For each run, since an output can change with its id, date, object or staging bucket."""
    if problem := own_output_problem(read_request(doc, context), watched):
        raise InvalidInput(f"on_upload: {problem}")


def own_output_problem(request: Request, watched: OnUpload) -> str | None:
    for number, step in enumerate((request, *request.later), 1):
        whose = f"step {number}" if request.later else "the job"
        outputs = [
            (f"fallback {index} of {whose}" if index else whose, variant.placement.output)
            for index, variant in enumerate(step.variants)
        ]
        for who, output in (*outputs, (whose, step.register_as and step.register_as.artifact)):
            if output and watched.overlaps(output):
                return (
                    f"{who} writes to {output[:150]}, so each run could set off the next. "
                    "Give it an output that is apart from the prefix, or watch another folder"
                )
    return None


def _with_setups(node: Node, source: Node | None) -> Node:
    """Each step gets the `setup` that it has in `source`."""
    if not isinstance(node, Entries):
        return node
    find = source.find if isinstance(source, Entries) else lambda _: None
    if node.find("setup"):
        node = node.put("setup", find("setup"))
    later = node.find("then")
    return node.put("then", _with_setups(later, find("then"))) if later else node


def _scripts(request: Request) -> Iterator[str]:
    for pool in job_spec_of(request.variants[0].body).get("workerPoolSpecs", ()):
        container = pool.get("containerSpec") or {}
        words = [word or "" for key in ("command", "args") for word in container.get(key) or ()]
        for index, (flag, script) in enumerate(pairwise(words)):
            before = [word for word in words[:index] if not word.startswith("-")]
            if re.fullmatch(r"-[a-zA-Z]*c", flag) and before and _INTERPRETER.fullmatch(before[-1]):
                yield script
