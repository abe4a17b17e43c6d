"""The four roles, as worker pools."""

from runbell.core.job.request import Body
from runbell.formats.ai_platform.hardware import OLD_NAMES, ROLES, TIERS, describe, machine_spec, read_type
from runbell.formats.ai_platform.program import Program
from runbell.formats.document.fields import Field
from runbell.formats.vertex.protos import Message, descriptor, read_message

MAX_REPLICAS = 10_000
ROLE_KEYS = (
    *(role + part for role in ROLES for part in ("Type", "Config")),
    *(f"{role}Count" for role in ROLES[1:]),
)
_CONFIG_KEYS = (
    "acceleratorConfig",
    "diskConfig",
    "imageUri",
    "containerCommand",
    "containerArgs",
    "tpuTfVersion",
)


def read_pools(training: Message) -> list[Body]:
    given = training.given
    configs = {
        role: given[f"{role}Config"].members(_CONFIG_KEYS) if f"{role}Config" in given else {}
        for role in ROLES
    }
    tier, program = _read_tier(training), Program(training, configs["master"])
    pools = [_read_pool(training, role, tier, configs[role], program) for role in ROLES]
    while len(pools) > 1 and not pools[-1]:
        pools.pop()
    return pools


def _read_tier(training: Message) -> str | None:
    if field := training.given.get("scaleTier"):
        text = (field.text() or "").upper().replace("-", "_")
        return text if text in TIERS else field.choice(TIERS, "a scale tier")
    return "CUSTOM" if "masterType" in training.given else "BASIC"


def _read_pool(
    training: Message, role: str, tier: str | None, config: dict[str, Field], program: Program
) -> Body:
    name, count = TIERS.get(tier or "", {}).get(role, ("", int(role == "master")))
    named, counted = training.given.get(f"{role}Type"), training.given.get(f"{role}Count")
    if counted:
        count = counted.integer(0, MAX_REPLICAS) or 0
    if count == 0:
        for key in (f"{role}Type", f"{role}Config"):
            if key in training.given:
                training.at(key).warn(f"is left out, since there is no {role}. Set {role}Count to use it")
        return {}
    if not named and not name and tier:
        flag = ", or pass --machine" if role in ROLES[:2] else ""
        training.field.refuse(f"has no {role}Type. Add it{flag}")
    name = (read_type(named) if named else name) or ""
    origin = named or training.at("scaleTier")
    machine = machine_spec(name, origin, config.get("acceleratorConfig"))
    if not named:
        origin.warn(f"in the tier {tier}, {role} becomes {count} of {describe(machine)}")
    elif name in OLD_NAMES:
        origin.warn(f"{name} becomes {describe(machine)}")
    if machine["machineType"] == "cloud-tpu" and role != "master":
        origin.warn(
            "Vertex AI runs your code on the TPU's own machine, not beside it. "
            "Code written for that wants masterType: cloud_tpu and no workers"
        )
    pool = {"machineSpec": machine, "replicaCount": str(count), **program.task(role, config, machine)}
    if "diskConfig" in config:
        pool["diskSpec"] = read_message(config["diskConfig"], descriptor("DiskSpec"))
    if "tpuTfVersion" in config:
        config["tpuTfVersion"].refuse(
            "has no equivalent on Vertex AI. Remove it, and put the TensorFlow for TPUs in the image"
        )
    return pool
