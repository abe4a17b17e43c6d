"""The machine types that Vertex AI is known to offer."""

from difflib import get_close_matches

from runbell.formats.document.fields import Field
from runbell.formats.document.nodes import quoted

# Each series, and its sizes on Google's page of compute resources for training, in 2026.
# A series with no size is for batch prediction only.
_SIZES = {
    "n1-standard": "4 8 16 32 64 96",
    "n1-highmem": "2 4 8 16 32 64 96",
    "n1-highcpu": "16 32 64 96",
    "e2-standard": "4 8 16 32",
    "e2-highmem": "2 4 8 16",
    "e2-highcpu": "16 32",
    "n2-standard": "4 8 16 32 48 64 80",
    "n2-highmem": "2 4 8 16 32 48 64 80",
    "n2-highcpu": "16 32 48 64 80",
    "n2d-standard": "4 8 16 32 48 64 80 96 128 224",
    "n2d-highmem": "2 4 8 16 32 48 64 80 96",
    "n2d-highcpu": "16 32 48 64 80 96 128 224",
    **dict.fromkeys(("n4-standard", "n4-highmem", "n4-highcpu"), "2 4 8 16 32 48 64 80"),
    "n4d-standard": "4 8 16 32 48 64 80 96",
    "n4d-highmem": "2 4 8 16 32 48 64 80 96",
    "n4d-highcpu": "8 16 32 48 64 80 96",
    "c2-standard": "4 8 16 30 60",
    **dict.fromkeys(("c2d-standard", "c2d-highmem", "c2d-highcpu", "a3-edgegpu"), ""),
    **dict.fromkeys(("c3-standard", "c3-highmem"), "4 8 22 44 88 176"),
    "c3-highcpu": "8 22 44 88 176",
    **dict.fromkeys(("c4-standard", "c4-highmem", "c4-highcpu"), "8 16 24 32 48 96 144 192 288"),
    **dict.fromkeys(("c4d-standard", "c4d-highmem"), "8 16 32 48 64 96 192 384"),
    "c4d-highcpu": "16 32 48 64 96 192 384",
    "m1-ultramem": "40 80 160",
    "m1-megamem": "96",
    "g2-standard": "4 8 12 16 24 32 48 96",
    "g4-standard": "48 96 192 384",
    **dict.fromkeys(("a2-highgpu", "a2-ultragpu", "a3-highgpu"), "1g 2g 4g 8g"),
    "a2-megagpu": "16g",
    **dict.fromkeys(("a3-megagpu", "a3-ultragpu", "a4-highgpu"), "8g"),
    "a4x-highgpu": "4g",
    "cloud": "tpu",
    **dict.fromkeys(("ct5lp-hightpu", "ct6e-standard"), "1t 4t 8t"),
    "tpu7x-standard": "4t",
}
_FOR_TRAINING = [f"{series}-{size}" for series, sizes in _SIZES.items() for size in sizes.split()]


def warn_of_unknown_machine(machine: str | None, field: Field, *, trains: bool = True) -> None:
    """Only a warning, since Google adds machines. Batch prediction has more sizes, so any will do there."""
    if not machine or machine in _FOR_TRAINING:
        return
    series, _, size = machine.rpartition("-")
    if series in _SIZES and not trains and size[:1].isdigit():
        return
    if sizes := _SIZES.get(series):
        way_out = f"{series} comes in these sizes: {', '.join(sizes.split())}"
    elif close := get_close_matches(machine, _FOR_TRAINING, 1, 0.7):
        way_out = f"Did you mean {close[0]}?"
    else:
        way_out = "Check it against Google's list"
    use = "training" if trains else "batch prediction"
    field.warn(
        f"{quoted(machine)} is not a machine type that Vertex AI is known to offer for {use}. {way_out}"
    )
