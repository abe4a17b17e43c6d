"""The default output directory. Each attempt gets its own, since the bucket must be in its region."""

from runbell.core.errors import InvalidInput
from runbell.core.job.request import Body
from runbell.core.kinds import Kind
from runbell.core.staging import staging_bucket
from runbell.formats.document.fields import Field
from runbell.formats.parsed_job import Setup


def settle_output(kind: Kind, body: Body, location: str, setup: Setup, field: Field) -> None:
    """Gives the default to a body that names no output. `field` is the job, or the fallback."""
    try:
        bucket = staging_bucket(setup.context.staging_bucket, location)
    except ValueError as error:
        raise InvalidInput(f"RUNBELL_STAGING_BUCKET: {error}.") from None
    output = bucket and f"gs://{bucket}/runbell/{setup.id}"
    or_set = "or set RUNBELL_STAGING_BUCKET" + (f" for {location}" if setup.context.staging_bucket else "")
    if kind == "batch" and not destinations(body["outputConfig"]):
        if output:
            body["outputConfig"]["gcsDestination"] = {"outputUriPrefix": output}
        else:
            field.refuse(
                "has nowhere to write. Add outputConfig.gcsDestination.outputUriPrefix "
                f"or outputConfig.bigqueryDestination, {or_set}"
            )
    elif kind == "pipeline" and not body.get("runtimeConfig", {}).get("gcsOutputDirectory"):
        if output:
            body.setdefault("runtimeConfig", {})["gcsOutputDirectory"] = output
        else:
            field.warn(
                "the pipeline has no output directory, so Vertex AI may refuse it. "
                f"Add runtimeConfig.gcsOutputDirectory, {or_set}"
            )
    elif (spec := job_spec_of(body)) and not spec.get("baseOutputDirectory"):
        if output:
            spec["baseOutputDirectory"] = {"outputUriPrefix": output}
        elif setup.context.staging_bucket:
            field.warn(f"the job has no output directory in {location}. Give it one, {or_set}")


def destinations(output_config: Body) -> list[str]:
    return [key for key in output_config if key.endswith("Destination")]


def job_spec_of(body: Body) -> Body:
    """Empty for a kind that has none."""
    return body.get("jobSpec") or body.get("trialJobSpec") or {}
