"""Scale tiers, old machine names and accelerators, and what stands in for those that are gone."""

from runbell.core.job.request import Body
from runbell.formats.document.fields import Field, suggest
from runbell.formats.document.nodes import Entries, quoted
from runbell.formats.vertex.machine_types import warn_of_unknown_machine
from runbell.formats.vertex.machines import read_machine, warn_of_mismatch
from runbell.formats.vertex.protos import descriptor, read_enum

ROLES = ("master", "worker", "parameterServer", "evaluator")
"""In the order of Vertex AI's worker pools."""
TIERS: dict[str, dict[str, tuple[str, int]]] = {
    "BASIC": {"master": ("standard", 1)},
    "BASIC_GPU": {"master": ("standard_gpu", 1)},
    "BASIC_TPU": {"master": ("standard", 1), "worker": ("cloud_tpu", 1)},
    "STANDARD_1": {
        "master": ("complex_model_s", 1),
        "worker": ("complex_model_s", 4),
        "parameterServer": ("standard", 3),
    },
    "PREMIUM_1": {
        "master": ("complex_model_m", 1),
        "worker": ("complex_model_m", 19),
        "parameterServer": ("large_model", 11),
    },
    "CUSTOM": {},
}
_K80, _P100, _V100, _T4 = (f"NVIDIA_TESLA_{model}" for model in ("K80", "P100", "V100", "T4"))
OLD_NAMES: dict[str, tuple[str, str | None, int]] = {
    "standard": ("n1-standard-4", None, 0),
    "large_model": ("n1-highmem-8", None, 0),
    "complex_model_s": ("n1-highcpu-8", None, 0),
    "complex_model_m": ("n1-highcpu-16", None, 0),
    "complex_model_l": ("n1-highcpu-32", None, 0),
    "standard_gpu": ("n1-standard-8", _K80, 1),
    "complex_model_m_gpu": ("n1-standard-16", _K80, 4),
    "complex_model_l_gpu": ("n1-standard-32", _K80, 8),
    "standard_p100": ("n1-standard-8", _P100, 1),
    "complex_model_m_p100": ("n1-standard-16", _P100, 4),
    "standard_v100": ("n1-standard-8", _V100, 1),
    "large_model_v100": ("n1-highmem-8", _V100, 1),
    "complex_model_m_v100": ("n1-standard-16", _V100, 4),
    "complex_model_l_v100": ("n1-standard-32", _V100, 8),
    "cloud_tpu": ("cloud-tpu", "TPU_V2", 8),
}
_TOO_SMALL = {
    "n1-highcpu-2": "n1-standard-4",
    "n1-highcpu-4": "n1-standard-4",
    "n1-highcpu-8": "n1-standard-8",
}
_PODS = {"TPU_V2_POD": "TPU_V2", "TPU_V3_POD": "TPU_V3"}
_MOST_T4S = 4


def read_type(field: Field) -> str | None:
    """An old machine name, or a Compute Engine machine type."""
    text = field.text()
    if text is None or text.lower() in OLD_NAMES:
        return text and text.lower()
    if "-" in text:
        return read_machine(field)
    field.refuse(f"{quoted(text)} is not a machine type. {suggest(text, ['n1-standard-4', *OLD_NAMES])}")
    return None


def machine_spec(name: str, origin: Field, accelerator: Field | None) -> Body:
    """`origin` is what named the machine: the role's type, or the tier."""
    machine, model, count = OLD_NAMES.get(name, (name, None, 0))
    if accelerator:
        model, count = _read_accelerator(accelerator)
    if machine in _TOO_SMALL:
        origin.warn(f"Vertex AI has no {machine}, so {_TOO_SMALL[machine]} stands in")
    spec: Body = {"machineType": _TOO_SMALL.get(machine, machine)}
    warn_of_unknown_machine(spec["machineType"], origin)
    if model:
        source = accelerator or origin
        spec |= {"acceleratorType": _still_offered(model, count, source), "acceleratorCount": count}
        warn_of_mismatch(spec, source)
    return spec


def describe(spec: Body) -> str:
    extra = f" with {spec['acceleratorType']}:{spec['acceleratorCount']}" if "acceleratorType" in spec else ""
    return f"{spec['machineType']}{extra}"


def _read_accelerator(field: Field) -> tuple[str | None, int]:
    given = field.members(("type", "count"))
    count = given["count"].integer(0, 9999) if "count" in given else 1
    if "type" not in given:
        if "count" in given and count and isinstance(field.node, Entries):
            field.refuse("has no type to count. Add one, such as NVIDIA_TESLA_T4")
        return None, 0
    text = given["type"].text()
    if text and (model := _PODS.get(text.upper())):
        given["type"].warn(f"becomes {model}, since Vertex AI tells a pod by its count")
    else:
        schema = descriptor("MachineSpec").fields_by_name["accelerator_type"].enum_type
        model = read_enum(given["type"], schema, text)
    if model is None or count is None or model.endswith("_UNSPECIFIED"):
        return None, 0
    if count == 0:
        field.warn("has a count of 0, so there is no accelerator")
        return None, 0
    return model, count


def _still_offered(model: str, count: int, field: Field) -> str:
    if model not in (_K80, _P100):
        return model
    successor = _T4 if count <= _MOST_T4S else _V100
    field.warn(f"{model} is retired, so {successor} stands in. Check its price and your quota")
    return successor
