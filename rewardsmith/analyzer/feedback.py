"""One training as text that a model can act on. Its size does not grow with the horizon or the budget."""

from collections.abc import Sequence

import numpy as np

from ..core.episodes import Episode
from ..core.records import Point, Record
from ..core.results import Result
from ..core.reward import Terms, total
from ..core.wording import measures, number

CURVE_VALUES = 8
MOST_TERMS = 12
MOST_FIELDS = 10
MOMENTS = 6


def describe_result(result: Result) -> str:
    endings = ", ".join(f"{share:.0%} {ending}" for ending, share in result.endings.items())
    at_end = ""
    if result.success_at_end is not None and result.success_at_end != result.success:
        at_end = f" (at the last step {result.success_at_end:.2f})"
    return f"{measures(result)}{at_end}. Episodes last {number(result.length)} steps: {endings}."


def describe_curves(record: Record) -> list[str]:
    points = [record.curve[index] for index in _evenly(len(record.curve), CURVE_VALUES)]
    lines = ["While training (with exploration noise), at step " + _row([point.step for point in points]) + ":"]
    for name in ("success", "score", "length"):
        values = [getattr(point.result, name, None) for point in points]
        if any(value is not None for value in values):
            lines.append(f"- episode {name}: {_row(values)}")
    lines.append(f"- own return: {_row([point.own_return for point in points])}")
    names = _largest_terms(record.curve)
    for name in names[:MOST_TERMS]:
        seen = [point.terms[name] for point in record.curve if name in point.terms]
        means = _row([point.terms[name].mean if name in point.terms else 0.0 for point in points])
        span = f"{number(min(t.low for t in seen))} to {number(max(t.high for t in seen))}"
        lines.append(f"- term `{name}`, mean per step: {means} (single steps: {span})")
    if len(names) > MOST_TERMS:
        lines.append(f"- and {len(names) - MOST_TERMS} smaller terms")
    return lines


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
