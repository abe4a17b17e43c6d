"""The geometry of the metric charts. A metric and its `val_` twin share one."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from runbell.core.metrics.series import Value

MAX_CHARTS = 12
LEFT, RIGHT, TOP, BOTTOM = 58, 390, 12, 168
"""The plot's edges, in the template's view box."""

Curves = Mapping[str, Sequence[Mapping[str, Any]]]


class Line(NamedTuple):
    name: str
    path: str
    dots: list[tuple[float, float]]
    """Points with no finite neighbour, which a path would not show."""
    gaps: list[float]
    """Where the value was not finite."""
    gap_count: int


class Chart(NamedTuple):
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    left: int = LEFT
    right: int = RIGHT
    top: int = TOP


class _Scale(NamedTuple):
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        # Halved, since the difference of two finite floats can overflow.
        span = self.high / 2 - self.low / 2
        share = (value / 2 - self.low / 2) / span if span else 0.5
        return round(self.start + share * (self.end - self.start), 1)


def draw(curves: Curves) -> list[Chart]:
    groups: dict[str, list[str]] = {}
    for name in sorted(curves, key=lambda name: (name.startswith("val_"), name)):
        if curves[name]:
            groups.setdefault(name.removeprefix("val_"), []).append(name)
    losses_first = sorted(groups, key=lambda group: ("loss" not in group.lower(), group))
    return [_chart({name: curves[name] for name in groups[group]}) for group in losses_first[:MAX_CHARTS]]


def _chart(curves: Curves) -> Chart:
    series = {name: [(point["step"], point["value"]) for point in points] for name, points in curves.items()}
    steps = [step for points in series.values() for step, _ in points]
    finite = [value for points in series.values() for _, value in points if not isinstance(value, str)]
    levels = _levels(min(finite), max(finite)) if finite else {}
    x = _Scale(min(steps), max(steps), LEFT, RIGHT)
    y = _Scale(min(levels, default=0), max(levels, default=0), BOTTOM, TOP)
    marked = sorted({min(steps), (min(steps) + max(steps)) // 2, max(steps)})
    return Chart(
        lines=[_line(name, points, x, y) for name, points in series.items()],
        x_ticks=[(x(step), f"{step:,}" if abs(step) < 1e10 else f"{step:.3g}") for step in marked],
        y_ticks=[(y(level), label) for level, label in levels.items()],
    )


def _line(name: str, points: list[tuple[int, Value]], x: _Scale, y: _Scale) -> Line:
    runs = [
        [(x(step), y(float(value))) for step, value in run]
        for broken, run in groupby(points, key=lambda point: isinstance(point[1], str))
        if not broken
    ]
    path = "".join("M" + "L".join(f"{across},{up}" for across, up in run) for run in runs if len(run) > 1)
    gaps = [x(step) for step, value in points if isinstance(value, str)]
    spaced = sorted({gap // 8: gap for gap in gaps}.values())
    return Line(name, path, [run[0] for run in runs if len(run) == 1], spaced, len(gaps))


def _levels(low: float, high: float) -> dict[float, str]:
    """Round values that enclose the data, with their labels. A flat or extreme curve gets its own ends."""
    span = high - low
    if not max(1e-30, abs(high) * 1e-4) < span < 1e30:
        return {low: f"{low:.3g}", high: f"{high:.3g}"}
    power = 10.0 ** math.floor(math.log10(span / 4))
    step = next(size * power for size in (1, 2, 5, 10, 20) if size * power >= span / 4)
    counts = range(math.floor(low / step), math.ceil(high / step) + 1)
    return {count * step: f"{count * step:g}".replace("e+0", "e").replace("e-0", "e-") for count in counts}
