"""A training's log as text: the checkpoint that was kept, and the curves of its measures and terms."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from ..data.episodes import evenly
from ..data.metrics import CurvePoint, TrainingLog, measures, number
from ..stats.ranking import clearly_above
from ..task.settings import Parts

MOST_TERMS = 12


def describe_checkpoint(log: TrainingLog) -> list[str]:
    """The result of the checkpoint that was kept, and that of an earlier one if it was clearly better."""
    best, peak, result = log.best, log.peak, log.result
    assert best and result
    endings = ", ".join(f"{share:.0%} {ending}" for ending, share in result.endings.items())
    at_end = ""
    if result.success_at_end is not None and result.success_at_end != result.success:
        at_end = f" (at the last step {result.success_at_end:.2f})"
    why = {"solved": ", when the task had stayed solved", "levelled off": ", when learning had levelled off"}
    kept = f"The checkpoint kept is from step {best.step:,} of {log.env_steps:,}{why.get(log.stop or '', '')}"
    lines = [f"{kept}: {measures(result)}{at_end}. Episodes last {number(result.length)} steps: {endings}."]
    if peak and peak.step < best.step and clearly_above(peak.result, best.result):
        earlier = f"At step {peak.step:,} it had {measures(peak.result)}"
        lines.append(f"{earlier}, and then unlearnt that. A reward is judged by where its training ends.")
    return lines


def describe_curves(log: TrainingLog, parts: Parts) -> list[str]:
    """Those curves that the method's feedback includes."""
    even = log.even_curve
    points = [even[index] for index in evenly(len(even), parts.curve_values)]

    # The papers' methods show each curve in full.
    is_brief = "diagnoses" in parts.feedback
    rows: dict[str, str] = {}

    def curve(title: str, value_at: Callable[[CurvePoint], float | None]) -> str:
        known = [value for value in map(value_at, log.curve) if value is not None]
        row = _row([value_at(point) for point in points])
        if is_brief and len(known) > 1 and len(set(map(number, known))) == 1:
            return f"- {title}: {number(known[0])}, constant"
        if is_brief and known and (first := rows.setdefault(row, title)) != title and len(set(row.split(", "))) > 1:
            return f"- {title}: as {first.partition(',')[0]}"
        extremes = ""
        if known and "extremes" in parts.feedback:
            extremes = f"; min {number(min(known))}, mean {number(fmean(known))}, max {number(max(known))}"
        return f"- {title}: {row}{extremes}" if known else ""

    lines = []
    if "curves" in parts.feedback:
        figures = ("success", "fail_rate", "score", "length")
        lines += [curve(f"episode {name.replace('_', ' ')}", partial(_figure, name)) for name in figures]
        lines.append(curve("own return", lambda point: point.own_return))
    names = _largest_terms(log.curve) if "terms" in parts.feedback else []
    for name in names[:MOST_TERMS]:
        seen = [point.terms[name] for point in log.curve if name in point.terms]
        span = f"{number(min(t.low for t in seen))} to {number(max(t.high for t in seen))}"
        single = "" if is_brief and len(set(span.split(" to "))) == 1 else f" (single steps: {span})"
        lines.append(curve(f"term `{name}`, mean per step", partial(_term_mean, name)) + single)
    if len(names) > MOST_TERMS:
        lines.append(f"- and {len(names) - MOST_TERMS} smaller terms")
    title = "While training (with exploration noise), at step " + _row([point.step for point in points]) + ":"
    return [title, *filter(None, lines)] if lines else []


def _figure(name: str, point: CurvePoint) -> float | None:
    return getattr(point.result, name, None)


def _term_mean(name: str, point: CurvePoint) -> float:
    return point.terms[name].mean if name in point.terms else 0.0


def _largest_terms(curve: Sequence[CurvePoint]) -> list[str]:
    sizes: dict[str, float] = {}
    for point in curve:
        for name, stats in point.terms.items():
            sizes[name] = sizes.get(name, 0.0) + abs(stats.mean) + stats.sd
    return sorted(sizes, key=lambda name: -sizes[name])


def _row(values: Sequence[float | None] | np.ndarray) -> str:
    return ", ".join("-" if value is None else number(float(value)) for value in values)
