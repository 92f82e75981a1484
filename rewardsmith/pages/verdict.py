"""What a run has shown, said no more strongly than its evidence allows."""

from dataclasses import dataclass
from typing import Literal

from ..runs.summary import Confirmed, RunSummary
from .charts import DotPlot, Row, dot_plot
from .curves import RANGES
from .figures import is_measured, over_seeds

BASELINES = {"random": "Random play", "idle": "Doing nothing"}


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "warn", "bad"]
    title: str
    detail: str


def verdict(run: RunSummary, searched: bool) -> Verdict:
    """`searched` is false for a `train` run, whose reward was given."""
    best = run.best
    if run.status == "no-signal":
        return Verdict("bad", "No signal", "Nothing here has been shown to beat chance.")
    if best is None:
        if run.status == "failed":
            return Verdict("bad", "Failed", "The run ended with no usable reward.")
        return Verdict("warn", "No result yet", "No candidate has been chosen so far.")
    if best.confirmed is None:
        detail = "leads, but has not been trained again on fresh seeds. A figure that won a search flatters it."
        return Verdict("warn", "Not confirmed", f"{best.id} {detail}")
    count = len(best.confirmed.per_seed)
    seeds = f"{count} {'fresh ' * searched}seed{'s' * (count != 1)}"
    trained = f"was trained from scratch on {seeds}"
    if not is_measured(best.confirmed):
        return Verdict("warn", "Not measured", f"{best.id} {trained}, but the task has no measure to judge it by.")
    detail = f"{best.id if searched else 'The reward'} {trained}, and evaluated on held-out episodes."
    title = "Confirmed" if searched else "Trained"
    if best.confirmed.success == 0:
        return Verdict("warn", f"{title}, but it never succeeded", detail)
    if (best.confirmed.fail_rate or 0.0) > 0.5:
        return Verdict("warn", f"{title}, but most episodes fail", detail)
    if best.confirmed.peak and best.confirmed.peak.parts:
        return Verdict("warn", f"{title}, but below its peak", detail)
    return Verdict("good", title, detail)


def comparisons(run: RunSummary, searched: bool) -> dict[str, DotPlot]:
    """For each measure, the winner beside the baselines."""
    plots = {measure: _rows(run, measure, searched) for measure in RANGES}
    return {measure: dot_plot(rows, RANGES[measure]) for measure, rows in plots.items() if rows}


def _rows(run: RunSummary, measure: str, searched: bool) -> list[Row]:
    rows = []
    if run.best:
        rows += _over_seeds("Fresh seeds" if searched else "Trained", run.best.confirmed, measure, leading=True)
        rows += _over_seeds("Warm-started", run.best.warm, measure, leading=False)
    results = {"In the search": run.best.selected} if run.best and searched else {}
    results |= {BASELINES.get(name, name): result for name, result in run.baselines.items()}
    return rows + [Row(name, value) for name, r in results.items() if (value := getattr(r, measure, None)) is not None]


def _over_seeds(name: str, trainings: Confirmed | None, measure: str, leading: bool) -> list[Row]:
    found = over_seeds(trainings, measure) if trainings else None
    return [Row(name, found.mean, found.interval, found.values, leading)] if found else []
