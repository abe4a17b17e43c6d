"""RUNBELL_STAGING_BUCKET: one bucket, or one for each region, as in `acme-ml,us-east4=acme-ml-east`."""

import re

ASSUMED = "assumed"
"""The setting for a reader that cannot know the server's, and takes it that each region has a bucket."""

_ELSEWHERE = ""
_ENTRY = re.compile(r"(?:([a-z]+(?:-[a-z]+)+[0-9]+|global) *= *)?(?:gs://)?([a-z0-9][a-z0-9._-]*(?:/\S*)?)")


def staging_buckets(setting: str) -> dict[str, str]:
    """Each region's bucket, with the one for all other regions under "". Raises ValueError."""
    # No bucket has = in its name, though a folder after the name may.
    if not re.search(r"(^|,)[^/,]*=", setting):
        return {_ELSEWHERE: setting.removeprefix("gs://").rstrip("/")}
    buckets: dict[str, str] = {}
    for number, entry in enumerate(setting.strip(", \n").split(","), 1):
        match = _ENTRY.fullmatch(entry.strip())
        if match is None:
            raise ValueError(
                f"entry {number} is not BUCKET or REGION=BUCKET. Write it like acme-ml,us-east4=acme-ml-east"
            )
        region = match[1] or _ELSEWHERE
        if region in buckets:
            raise ValueError(f"entry {number} is a second bucket for {region or 'other regions'}. Keep one")
        buckets[region] = match[2].rstrip("/")
    return buckets


def staging_bucket(setting: str | None, location: str) -> str | None:
    """Raises ValueError."""
    if setting == ASSUMED:
        return f"{ASSUMED}-{location}"
    buckets = staging_buckets(setting) if setting else {}
    return buckets.get(location) or buckets.get(_ELSEWHERE)
