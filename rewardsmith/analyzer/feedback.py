"""One training as text that a model can act on. Its size does not grow with the horizon or the budget."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from ..core.episodes import Episode
from ..core.records import Point, Record
from ..core.results import Result
from ..core.reward import Terms, total
from ..core.task import Parts
from ..core.wording import measures, number

MOST_TERMS = 12
MOST_FIELDS = 10
MOMENTS = 6


def describe_result(result: Result) -> str:
    endings = ", ".join(f"{share:.0%} {ending}" for ending, share in result.endings.items())
    at_end = ""
    if result.success_at_end is not None and result.success_at_end != result.success:
        at_end = f" (at the last step {result.success_at_end:.2f})"
    return f"{measures(result)}{at_end}. Episodes last {number(result.length)} steps: {endings}."


def describe_curves(record: Record, parts: Parts) -> list[str]:
    """Those curves that the method's feedback includes."""
    points = [record.curve[index] for index in _evenly(len(record.curve), parts.curve_values)]

    def curve(title: str, value_at: Callable[[Point], float | None]) -> str:
        known = [value for value in map(value_at, record.curve) if value is not None]
        extremes = ""
        if known and "extremes" in parts.feedback:
            extremes = f"; min {number(min(known))}, mean {number(fmean(known))}, max {number(max(known))}"
        return f"- {title}: {_row([value_at(point) for point in points])}{extremes}" if known else ""

    lines = []
    if "curves" in parts.feedback:
        figures = ("success", "fail_rate", "score", "length")
        lines += [curve(f"episode {name.replace('_', ' ')}", partial(_figure, name)) for name in figures]
        lines.append(curve("own return", lambda point: point.own_return))
    names = _largest_terms(record.curve) if "terms" in parts.feedback else []
    for name in names[:MOST_TERMS]:
        seen = [point.terms[name] for point in record.curve if name in point.terms]
        span = f"{number(min(t.low for t in seen))} to {number(max(t.high for t in seen))}"
        lines.append(curve(f"term `{name}`, mean per step", partial(_term_mean, name)) + f" (single steps: {span})")
    if len(names) > MOST_TERMS:
        lines.append(f"- and {len(names) - MOST_TERMS} smaller terms")
    title = "While training (with exploration noise), at step " + _row([point.step for point in points]) + ":"
    return [title, *filter(None, lines)] if lines else []


def _figure(name: str, point: Point) -> float | None:
    return getattr(point.result, name, None)


def _term_mean(name: str, point: Point) -> float:
    return point.terms[name].mean if name in point.terms else 0.0


def describe_episode(
    title: str, episode: Episode, paid: Terms, fields: Sequence[str], last: int | None = None
) -> list[str]:
    """How it ended, what each term paid in all, and a few fields at a few moments: of its `last` steps, if given."""
    outcome = episode.outcome
    score = "" if outcome.score is None else f", score {number(outcome.score)}"
    sums = sorted(((float(values.sum()), name) for name, values in paid.items()), key=lambda pair: -abs(pair[0]))
    parts = ", ".join(f"`{name}` {number(value)}" for value, name in sums[:MOST_TERMS])
    first = max(len(episode) - (last or len(episode)), 0)
    moments = [first + at for at in _evenly(len(episode) + 1 - first, MOMENTS)]
    lines = [
        f"{title}: {outcome.ending} after {outcome.length} steps{score}, return {number(total(paid).sum())} ({parts}).",
        f"- step: {_row(moments)}",
    ]
    shown = [name for name in fields if episode.rows[name][0].size <= 6][:MOST_FIELDS]
    return lines + [f"- {name}: {_field(episode.rows[name], moments)}" for name in shown]


def _field(rows: np.ndarray, moments: Sequence[int]) -> str:
    if rows.ndim > 1:
        return ", ".join(f"[{' '.join(number(float(x)) for x in rows[at].ravel())}]" for at in moments)
    if rows.dtype == bool:
        return f"{_row(rows[moments].astype(float))} (true in {rows[1:].mean():.0%} of steps)"
    return f"{_row(rows[moments])} (lowest {number(rows.min())}, highest {number(rows.max())})"


def _largest_terms(curve: Sequence[Point]) -> list[str]:
    sizes: dict[str, float] = {}
    for point in curve:
        for name, stats in point.terms.items():
            sizes[name] = sizes.get(name, 0.0) + abs(stats.mean) + stats.sd
    return sorted(sizes, key=lambda name: -sizes[name])


def _evenly(count: int, most: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()


def _row(values: Sequence[float | None] | np.ndarray) -> str:
    return ", ".join("-" if value is None else number(float(value)) for value in values)
