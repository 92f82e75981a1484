"""The geometry of charts, for the macros in `charts.html.j2`.

Positions are percentages of the plot, so a chart stretches to any width while its text keeps its size.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..core.wording import number

Points = Sequence[tuple[float, float | None]]
Range = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    marks: list[float]

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        # Three digits are enough, unless the whole range lies within them.
        labels = [compact(mark) for mark in self.marks]
        if len(set(labels)) < len(labels):
            labels = [f"{mark:.7g}" for mark in self.marks]
        return list(zip(map(self.at, self.marks), labels, strict=True))


@dataclass(frozen=True)
class Line:
    name: str
    path: str


@dataclass(frozen=True)
class LineChart:
    title: str
    x_label: str
    x: Axis
    y: Axis
    lines: list[Line]


@dataclass(frozen=True)
class Row:
    """One row of a dot plot: a mean, with its interval and the values behind it where they are known."""

    name: str
    mean: float
    interval: Sequence[float] | None = None
    values: Sequence[float] = field(default_factory=list)
    leading: bool = False


@dataclass(frozen=True)
class DotPlot:
    x: Axis
    rows: list[Row]


def line_chart(
    title: str, series: Mapping[str, Points], x_label: str = "env steps", y_range: Range | None = None
) -> LineChart | None:
    """None if no series has a known value. An unknown value leaves a gap."""
    known = [(x, y) for points in series.values() for x, y in points if y is not None and math.isfinite(y)]
    if not known:
        return None
    xs = [x for x, _ in known]
    across, up = axis(xs, rounded=False), axis(y_range or [y for _, y in known])
    return LineChart(title, x_label, across, up, [Line(n, trace(points, across, up)) for n, points in series.items()])


def dot_plot(rows: list[Row], x_range: Range | None = None) -> DotPlot:
    values = [value for row in rows for value in (row.mean, *(row.interval or ()), *row.values)]
    return DotPlot(axis(x_range or values), rows)


def axis(values: Iterable[float], rounded: bool = True) -> Axis:
    """An axis with a few round marks that covers `values`. If `rounded`, it starts and ends on a mark."""
    # Beyond this bound, the width of a range could overflow.
    usable = [value for value in values if abs(value) < 1e300] or [0.0]
    low, high = min(usable), max(usable)
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
        low, high = (min(low, 0.0), max(high, 0.0)) if abs(low) > 1e-12 else (-1.0, 1.0)
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    whole = all(value == int(value) for value in usable) and not rounded
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 4 >= high - low)
    step = max(step, 1.0) if whole else step
    first, last = round(low / step, 9), round(high / step, 9)
    if rounded:
        first, last = math.floor(first), math.ceil(last)
        low, high = first * step, last * step
    return Axis(low, high, [index * step for index in range(math.ceil(first), math.floor(last) + 1)])


def trace(points: Points, across: Axis, up: Axis) -> str:
    """An SVG path. Each stretch opens with a step of no length, so that a lone point shows as a dot."""
    parts, drawing = [], False
    for x, y in points:
        if y is None or not math.isfinite(y):
            drawing = False
            continue
        place = f"{across.at(x):g} {100 - up.at(y):.1f}"
        parts.append(f"L{place}" if drawing else f"M{place}h0")
        drawing = True
    return "".join(parts)


def compact(value: float) -> str:
    """Such as `0.25`, `20k` or `1.5M`."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < size * 1000:
            return f"{value / size:.3g}{suffix}"
    return number(value)
