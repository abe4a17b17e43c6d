"""Custom jobs as Vertex AI spells them: a CustomJobSpec, or a CustomJob, perhaps as gcloud describes it."""

from runbell.core.job.request import Body
from runbell.formats.context import Flags
from runbell.formats.document.fields import Field
from runbell.formats.document.nodes import Entries, Items, Node, Scalar
from runbell.formats.parsed_job import MISPLACED, ParsedJob, Setup
from runbell.formats.vertex.env_flag import put_env
from runbell.formats.vertex.gcloud import pool_spec
from runbell.formats.vertex.job_spec import check_spec, settle_spec, vary_spec
from runbell.formats.vertex.protos import Message, descriptor, read_message
from runbell.formats.vertex.resource import located, parsed_job_of, read_resource, warn_of_shared_output


def read_spec(field: Field, setup: Setup) -> ParsedJob:
    spec = read_message(field, descriptor("CustomJobSpec"), hints=MISPLACED)
    check_spec(spec)
    return parsed_custom_job(Message(field, jobSpec=spec), setup)


def read_job(field: Field, setup: Setup) -> ParsedJob:
    job = read_resource(field, "CustomJob", ("webAccessUris",))
    check_spec(job["jobSpec"])
    warn_of_shared_output(job, job["jobSpec"])
    return located(parsed_custom_job(job, setup), job, "customJobs")


def parsed_custom_job(job: Message, setup: Setup, *, picks_machine: bool = False) -> ParsedJob:
    def vary(body: Body, change: dict[str, Field]) -> None:
        vary_spec(body["jobSpec"], change, picks_machine=picks_machine)

    settle_spec(job["jobSpec"], setup)
    return parsed_job_of("custom", job, setup, vary)


def complete_job(job: Entries, flags: Flags) -> Entries:
    return job.within("jobSpec", lambda spec: complete_spec(spec, flags))


def complete_spec(spec: Entries, flags: Flags) -> Entries:
    """Runbell's flags change the first two pools, as a fallback does: later ones often run something else.

    gcloud's flags change every pool, as they do in gcloud, and so does --env.
    """
    given = spec.find("workerPoolSpecs") or Items([])
    if flags.worker_pool_spec:
        given = Items([pool_spec(pool, flags.python_package_uris) for pool in flags.worker_pool_spec])
    pools: list[Node] = list(given.items) if isinstance(given, Items) else [given]
    pools = pools or [Entries({})]
    later = Flags(command=flags.command, args=flags.args if flags.args_for_every_pool else (), env=flags.env)
    for index, pool in enumerate(pools):
        if isinstance(pool, Entries) and (index == 0 or pool.entries):
            pools[index] = _complete_pool(pool, flags if index < 2 else later)
    if flags.replicas is not None:
        pools = _with_replicas(pools, flags.replicas)
    spec = spec.put("workerPoolSpecs", Items(pools, given.line))
    if flags.strategy is not None:
        spec = _put_inside(spec, "scheduling", "strategy", Scalar(flags.strategy))
        if flags.strategy.upper().replace("-", "_") != "FLEX_START":
            spec = _put_inside(spec, "scheduling", "maxWaitDuration", None)
    return put_account(put_output(spec, "baseOutputDirectory", flags), flags)


def _with_replicas(pools: list[Node], replicas: int) -> list[Node]:
    """The first pool has exactly one, so the rest go in the second, which by default is a copy of it."""
    first, later = pools[0], pools[2:]
    has_workers = pools[1:] and isinstance(pools[1], Entries) and pools[1].find("machineSpec")
    workers = pools[1] if has_workers else first
    if not isinstance(first, Entries) or not isinstance(workers, Entries):
        return pools
    if first.find("replicaCount"):
        first = first.put("replicaCount", Scalar("1", unquoted=True))
    if replicas == 1:
        return [first, Entries({}), *later] if later else [first]
    return [first, workers.put("replicaCount", Scalar(str(replicas - 1), unquoted=True)), *later]


def put_output(owner: Entries, key: str, flags: Flags) -> Entries:
    if flags.output is None:
        return owner
    return owner.put(key, Entries({"outputUriPrefix": Scalar(flags.output)}))


def put_account(owner: Entries, flags: Flags) -> Entries:
    account = flags.service_account
    return owner if account is None else owner.put("serviceAccount", Scalar(account) if account else None)


def _complete_pool(pool: Entries, flags: Flags) -> Entries:
    is_package = pool.find("pythonPackageSpec") is not None
    task, image = ("pythonPackageSpec", "executorImageUri") if is_package else ("containerSpec", "imageUri")
    if flags.image is not None:
        pool = _put_inside(pool, task, image, Scalar(flags.image))
    if flags.command and not is_package:
        pool = _put_inside(pool, task, "command", Items.of_texts(flags.command))
    if flags.args:
        pool = _put_inside(pool, task, "args", Items.of_texts(flags.args))
    if flags.env and pool.find(task):
        pool = pool.within(task, lambda inner: put_env(inner, flags.env))
    return complete_machine(pool, flags)


def complete_machine(pool: Entries, flags: Flags) -> Entries:
    if flags.machine is not None:
        pool = _put_inside(pool, "machineSpec", "machineType", Scalar(flags.machine))
    if flags.accelerator is not None:
        model, _, count = flags.accelerator.partition(":")
        clears = flags.accelerator.lower() == "none"
        pool = _put_inside(pool, "machineSpec", "acceleratorType", None if clears else Scalar(model))
        pool = _put_inside(pool, "machineSpec", "acceleratorCount", None if clears else Scalar(count or "1"))
    return pool


def _put_inside(pool: Entries, section: str, key: str, value: Node | None) -> Entries:
    return pool.within(section, lambda inner: inner.put(key, value))
