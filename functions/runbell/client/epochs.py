"""Putting a job's curves together into epochs, whose values arrive at different times."""

import math
import re
from collections.abc import Iterator, Sequence

from runbell.client.transport import Json
from runbell.core.api import replies

_PER_BATCH = re.compile(r"batch_.*|evaluation_.*_vs_iterations")
"""Keras counts these in batches."""


class Epochs:
    """Gives each step once, in order."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._given = -math.inf

    def new(self, curves: Json, *, final: bool) -> Iterator[replies.Epoch]:
        names = self._names or [name for name in curves if not _PER_BATCH.fullmatch(name)]
        values = {name: {p["step"]: float(p["value"]) for p in curves.get(name, ())} for name in names}
        steps = sorted({step for series in values.values() for step in series})
        # With no names to wait for, only a second step shows which ones belong to an epoch.
        if not final and not self._names and len(steps) < 2:
            return
        complete = min((max(series, default=-math.inf) for series in values.values()), default=-math.inf)
        for step in steps:
            if step > self._given and (final or step <= complete):
                self._given = step
                metrics = {name: series[step] for name, series in values.items() if step in series}
                yield {"step": step, "metrics": metrics}
