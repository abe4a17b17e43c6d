"""Warnings about container images that cannot be pulled."""

import re
from datetime import date

from runbell.formats.document.fields import Field
from runbell.formats.document.nodes import quoted

# What a registry takes as a name, except that a host must be in lower case too.
_PART = r"[a-z0-9]++(?:(?:\.|__?|-++)[a-z0-9]++)*+"
_REFERENCE = re.compile(
    rf"(?:{_PART}:[0-9]+/)?{_PART}(?:/{_PART})*+(?::\w[\w.-]{{0,127}})?(?:@[a-z0-9]+:[0-9a-f]{{32,}})?", re.A
)
_LOUD_PLACEHOLDER = re.compile(r"[A-Z]{2}|[<>{}\[\]$%*…]|\.\.\.")
# These are well-formed, so only their words give them away.
_QUIET_PLACEHOLDER = re.compile(
    r"(?i:your[-_].*|your(project|repo|image|registry|tag).*|(gcp[-_])?project[-_]?(id|name)(-docker.*)?"
    r"|(region|location)-docker\.pkg\.dev|image[-_]ur[il]|placeholder|(change|replace)[-_]?me|x{3,})"
    r"|([A-Z]+_)*(TAG|VERSION)(_[A-Z]+)*"
)
_PREBUILT = re.compile(
    r"(?:(?:us|europe|asia)-docker\.pkg\.dev|(?:\w+\.)?gcr\.io)/(?:vertex-ai|cloud-aiplatform)/training/"
    r"([a-z-]+?)-(?:cpu|gpu|tpu|xla)\.([0-9]{1,3})-([0-9]{1,3})"
)
# From Google's page of prebuilt training containers, in October 2026: by this day, every image of the
# framework up to this version is past its end of availability. A newer version gets no warning.
_ENDS = (
    ("tf", (2, 17), date(2026, 7, 11)),
    ("pytorch", (2, 4), date(2026, 10, 23)),
    ("sklearn", (1, 6), date(2026, 7, 11)),
    ("scikit-learn", (0, 23), date(2026, 7, 11)),
    ("xgboost", (2, 1), date(2026, 7, 11)),
    ("ray", (2, 33), date(2026, 9, 16)),
    ("ray", (2, 42), date(2027, 3, 1)),
    ("ray", (2, 47), date(2027, 7, 28)),
)


def warn_of_placeholder(image: str, field: Field) -> None:
    parts = re.split("[/:@]", image[:500])
    suspects = [part for part in parts if _QUIET_PLACEHOLDER.fullmatch(part)]
    if not _REFERENCE.fullmatch(image):
        suspects = [part for part in parts if _LOUD_PLACEHOLDER.search(part)] + suspects
        if not suspects:
            field.warn("is not a name that a registry takes. Write REGISTRY/NAME:TAG, in lower case")
    if suspects:
        what = quoted(suspects[0].strip("<>{}[]$()"), "the image")
        field.warn(f"{what} looks like a placeholder, so the image cannot be pulled. Write the real name")


def warn_of_retirement(image: str, field: Field, today: date) -> None:
    """Only a warning, since such an image has been seen to run months after its date."""
    if match := _PREBUILT.match(image):
        version = int(match[2]), int(match[3])
        if any(match[1] == framework and version <= last and today > end for framework, last, end in _ENDS):
            field.warn(
                f"the prebuilt image {match[0].rpartition('/')[2]} is past its end of availability, "
                "so Vertex AI may refuse it at any time. Move to an image of your own"
            )
