"""The short form: one container, on one machine or on several alike."""

import copy

from runbell.core.job.request import Body
from runbell.formats.context import Flags
from runbell.formats.document.fields import Field
from runbell.formats.document.nodes import Entries, Items, Malformed, Scalar
from runbell.formats.parsed_job import MISPLACED, ParsedJob, Setup
from runbell.formats.vertex.custom import complete_spec, parsed_custom_job, put_account
from runbell.formats.vertex.env_flag import put_env
from runbell.formats.vertex.job_spec import checked_env, read_image, vary_spec
from runbell.formats.vertex.machines import DEFAULT_MACHINE
from runbell.formats.vertex.protos import Message, read_env, read_words

_FORMAT_1_KEYS = (
    *("image", "machine", "accelerator", "command", "args", "env"),
    *("output", "strategy", "service_account"),
)
KEYS = (*_FORMAT_1_KEYS, "replicas", "disk")
MAX_REPLICAS = 1000
DISK_GIB = (100, 64_000)


def read(field: Field, setup: Setup) -> ParsedJob:
    given = field.members(KEYS, hints=MISPLACED)
    field.needs_format_beyond(_FORMAT_1_KEYS, 2)
    pool: Body = {
        "machineSpec": {"machineType": DEFAULT_MACHINE},
        "replicaCount": "1",
        "containerSpec": _container(given),
    }
    if disk := given.get("disk"):
        pool["diskSpec"] = {"bootDiskType": "pd-ssd", "bootDiskSizeGb": _disk_size(disk)}
    spec = Message(field)
    spec["workerPoolSpecs"] = [pool]
    replicas = given["replicas"].integer(1, MAX_REPLICAS) if "replicas" in given else None
    if replicas and replicas > 1:
        # Vertex AI's first pool has exactly one replica.
        workers = {key: copy.copy(value) for key, value in pool.items()}
        spec["workerPoolSpecs"].append(workers | {"replicaCount": str(replicas - 1)})
    if account := given.get("service_account"):
        spec.given["serviceAccount"] = account
        spec["serviceAccount"] = account.text()
    picks_machine = "machine" not in given
    vary_spec(spec, given, picks_machine=picks_machine)
    return parsed_custom_job(Message(field, jobSpec=spec), setup, picks_machine=picks_machine)


def complete(job: Entries, flags: Flags) -> Entries:
    if flags.worker_pool_spec:
        if job.put("serviceAccount", None).entries:
            problem = "the short form takes no --worker-pool-spec. Use --image, --machine and --accelerator"
            raise Malformed(job.line, problem)
        return complete_spec(job, flags)
    for key in ("image", "machine", "accelerator", "replicas", "strategy", "output"):
        if (value := getattr(flags, key)) is not None:
            job = job.put(key, Scalar(str(value), unquoted=isinstance(value, int)))
    for key, words in (("command", flags.command), ("args", flags.args)):
        if words:
            job = job.put(key, Items.of_texts(words))
    return put_account(put_env(job, flags.env), flags)


def _disk_size(field: Field) -> int | None:
    is_number = field.matching(r"[-+]?[0-9]+(\.0*)?", "is not a size in GiB. Write digits only, such as 500")
    return field.integer(*DISK_GIB) if is_number else None


def _container(given: dict[str, Field]) -> Body:
    container: Body = {"imageUri": read_image(given["image"])}
    for key in ("command", "args"):
        if key in given and (words := read_words(given[key])):
            container[key] = words
    if "env" in given and (env := checked_env(read_env(given["env"]), given["env"])):
        container["env"] = env
    return container
