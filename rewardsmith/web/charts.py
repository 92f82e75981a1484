"""The geometry of charts, for the templates: curves, dot plots, clips' sparklines and the family tree.

Positions are percentages of the plot, so a chart stretches to any width while its text keeps its size.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from ..data.metrics import Result, TrainingLog, number
from ..runs.clips import Clip, Clips, Series
from ..runs.figures import TITLES
from ..runs.folder import Candidate
from ..stats.ranking import rank

Points = Sequence[tuple[float, float | None]]
Range = tuple[float, float]
RANGES: dict[str, Range | None] = {"success": (0.0, 1.0), "fail_rate": (0.0, 1.0), "score": None}
# In pixels: a node of the family tree; the step between columns, the gap between rows, and a line of text.
WIDTH, HEIGHT = 104, 44
_ACROSS, _GAP, _LINE = WIDTH + 14, 34, 15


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


def svg_path(points: Points, across: Axis, up: Axis) -> str:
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


@dataclass(frozen=True)
class LineChart:
    """`lines` has an SVG path for each name."""

    title: str
    x_label: str
    x: Axis
    y: Axis
    lines: dict[str, str]


def line_chart(
    title: str, series: Mapping[str, Points], x_label: str = "env steps", y_range: Range | None = None
) -> LineChart | None:
    """None if no series has a known value. An unknown value leaves a gap."""
    known = [(x, y) for points in series.values() for x, y in points if y is not None and math.isfinite(y)]
    if not known:
        return None
    xs = [x for x, _ in known]
    across, up = axis(xs, rounded=False), axis(y_range or [y for _, y in known])
    return LineChart(
        title, x_label, across, up, {name: svg_path(points, across, up) for name, points in series.items()}
    )


def measure_charts(logs: Mapping[str, TrainingLog]) -> list[LineChart]:
    """Each measure over the training episodes, with a line for each training."""

    def points(log: TrainingLog, measure: str) -> Points:
        return [(point.step, getattr(point.result, measure)) for point in log.curve if point.result]

    titles = {measure: title.capitalize() for measure, title in TITLES.items()} | {"length": "Episode length"}
    charts = (
        line_chart(title, {name: points(r, measure) for name, r in logs.items()}, y_range=RANGES.get(measure))
        for measure, title in titles.items()
    )
    return [chart for chart in charts if chart]


def term_charts(logs: Mapping[str, TrainingLog]) -> list[LineChart]:
    """A chart for each term, since their sizes often differ a hundredfold."""

    def points(log: TrainingLog, term: str) -> Points:
        return [(point.step, point.terms[term].mean) for point in log.curve if term in point.terms]

    terms = dict.fromkeys(term for log in logs.values() for point in log.curve for term in point.terms)
    charts = (line_chart(term, {name: points(r, term) for name, r in logs.items()}) for term in terms)
    return [chart for chart in charts if chart]


def round_charts(candidates: Sequence[Candidate]) -> list[LineChart]:
    """The figures of each round's leader by the measures. Empty until there are two rounds to compare."""
    rounds: dict[int, dict[str, Result]] = defaultdict(dict)
    for c in candidates:
        if c.result:
            rounds[c.round][c.id] = c.result
    leaders = {round: results[rank(results)[0]] for round, results in rounds.items()}
    charts = []
    for measure, title in TITLES.items():
        points = [(round, value) for round, r in leaders.items() if (value := getattr(r, measure)) is not None]
        if len(points) > 1:
            heading = f"{title.capitalize()} of each round's best"
            charts.append(line_chart(heading, {"": points}, "round", RANGES[measure]))
    return [chart for chart in charts if chart]


@dataclass(frozen=True)
class Row:
    """One row of a dot plot: a mean, with its interval and the values behind it where they are known."""

    name: str
    mean: float
    interval: Sequence[float] | None = None
    values: Sequence[float] = ()
    leading: bool = False


@dataclass(frozen=True)
class DotPlot:
    x: Axis
    rows: list[Row]


def dot_plot(rows: list[Row], x_range: Range | None = None) -> DotPlot:
    values = [value for row in rows for value in (row.mean, *(row.interval or ()), *row.values)]
    return DotPlot(axis(x_range or values), rows)


@dataclass(frozen=True)
class Sparkline:
    """One term or field on a scale of its own. `zero` is the height of 0, from the top, if the scale includes it."""

    name: str
    path: str
    zero: float | None
    span: str
    readings: list[str]


@dataclass(frozen=True)
class EpisodeView:
    """`places` gives, for each of the clip's steps, the share of the video that has passed."""

    clip: Clip
    video: str | None
    why_no_video: str | None
    places: list[float]
    terms: list[Sparkline]
    fields: list[Sparkline]


def episode_views(clips: Clips, url: Callable[[Path], str]) -> list[EpisodeView]:
    """`url` says where the page finds a video file. Without a video, the fields that move are plotted too."""
    views = []
    for clip in clips.clips:
        across = Axis(0, max(clip.length, 1), [])
        moving = {name: values for name, values in clip.fields.items() if len(set(values)) > 1}
        view = EpisodeView(
            clip,
            url(clips.folder / clip.video) if clip.video else None,
            clips.why_no_video,
            [round(step / across.high, 4) for step in clip.steps],
            _sparklines(clip.terms, clip.steps, across),
            [] if clip.video else _sparklines(moving or clip.fields, clip.steps, across),
        )
        views.append(view)
    return views


def _sparklines(series: Series, steps: list[int], across: Axis) -> list[Sparkline]:
    sparklines = []
    for name, values in series.items():
        known = [value for value in values if value is not None] or [0.0]
        up = axis(known, rounded=False)
        path = svg_path(list(zip(steps, values, strict=False)), across, up)
        zero = round(100 - up.at(0), 1) if up.low <= 0 <= up.high else None
        readings = ["" if value is None else number(value) for value in values]
        sparklines.append(Sparkline(name, path, zero, f"{number(min(known))} to {number(max(known))}", readings))
    return sparklines


@dataclass(frozen=True)
class Node:
    """`ancestral` marks the winner and those that it descends from."""

    candidate: Candidate
    x: int
    y: int
    ancestral: bool


@dataclass(frozen=True)
class Edge:
    path: str
    ancestral: bool


@dataclass(frozen=True)
class Tree:
    nodes: list[Node]
    edges: list[Edge]
    width: int
    height: int
    node_size: tuple[int, int]


def family_tree(candidates: Sequence[Candidate], winner: str | None) -> Tree:
    """`candidates` are in order of their rounds."""
    ancestors = _ancestors(candidates, winner)
    # A fail rate has a line of its own.
    height = HEIGHT + _LINE * any(c.result.fail_rate is not None for c in candidates if c.result)
    nodes = {
        candidate.id: Node(candidate, 2 + column * _ACROSS, 2 + row * (height + _GAP), candidate.id in ancestors)
        for row, (_, members) in enumerate(groupby(candidates, key=lambda candidate: candidate.round))
        for column, candidate in enumerate(members)
    }
    edges = [_edge(nodes[id], node, height) for node in nodes.values() for id in node.candidate.parents if id in nodes]
    return Tree(
        list(nodes.values()),
        sorted(edges, key=lambda edge: edge.ancestral),
        max((node.x for node in nodes.values()), default=0) + WIDTH + 2,
        max((node.y for node in nodes.values()), default=0) + height + 2,
        (WIDTH, height),
    )


def _ancestors(candidates: Sequence[Candidate], winner: str | None) -> set[str | None]:
    found = {winner}
    for candidate in reversed(candidates):
        if candidate.id in found:
            found.update(candidate.parents)
    return found


def _edge(parent: Node, child: Node, height: int) -> Edge:
    x0, y0, x1, y1 = parent.x + WIDTH // 2, parent.y + height, child.x + WIDTH // 2, child.y
    return Edge(f"M{x0} {y0}C{x0} {y0 + 24} {x1} {y1 - 24} {x1} {y1}", child.ancestral)
