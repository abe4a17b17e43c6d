"""Python's everyday values that JSON lacks, as the values that a file would have in their place."""

import os
import re
import sys
from datetime import timedelta
from typing import Any


def plain(value: Any) -> Any:
    """Converts a timedelta, a path, or a NumPy number or array, and leaves the rest. Raises ValueError."""
    # A value can only be NumPy's if the caller has imported it.
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        if isinstance(value, numpy.ndarray):
            return list(value) if value.ndim else plain(value[()])
        if isinstance(value, numpy.timedelta64):
            if numpy.isnat(value):
                raise ValueError("NaT is not a duration. Pass a length of time")
            value = value.astype("timedelta64[us]").item()
        elif isinstance(value, numpy.floating):
            return float(str(value))  # `item` would turn a float32's 0.1 into 0.10000000149011612.
        elif isinstance(value, numpy.integer | numpy.bool_):
            return value.item()
    if isinstance(value, timedelta):
        # Both Runbell's durations and Vertex AI's can be written this way.
        return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    if isinstance(value, os.PathLike):
        path = os.fsdecode(value)
        if re.match(r"(gs|bq|s3|https?):[/\\][^/]", path):
            raise ValueError("a Path drops the second slash of an address such as gs://. Pass a str")
        return path
    return value
