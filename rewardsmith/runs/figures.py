"""The measures of a result, worded alike in text, on pages and in tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..data.metrics import Result, measures, number
from .summary import Confirmed, Peak, RunSummary

# By attribute, in the order in which they are shown.
TITLES = {"success": "success", "fail_rate": "fail rate", "score": "score"}


@dataclass(frozen=True)
class OverSeeds:
    """One measure of a confirmed result. `interval` is at 95%, and needs two seeds."""

    mean: float
    interval: Sequence[float] | None
    values: list[float]


def figure(value: float | None, measure: str = "score", unknown: str = "-") -> str:
    return unknown if value is None else f"{value:.2f}" if measure in ("success", "fail_rate") else number(value)


def columns(results: Iterable[object]) -> list[str]:
    """The measures in a table of `results`. Only a task with `measure.fail` gives a fail rate."""
    fails = any(getattr(result, "fail_rate", None) is not None for result in results)
    return [measure for measure in TITLES if fails or measure != "fail_rate"]


def run_columns(run: RunSummary) -> list[str]:
    return columns([*run.candidates, *run.baselines.values(), run.best and run.best.confirmed])


def is_measured(result: Result | Confirmed | None) -> bool:
    return any(getattr(result, measure, None) is not None for measure in TITLES)


def over_seeds(confirmed: Confirmed, measure: str) -> OverSeeds | None:
    if (mean := getattr(confirmed, measure)) is None:
        return None
    values = [value for seed in confirmed.per_seed if (value := getattr(seed, measure)) is not None]
    if measure == "fail_rate":
        from ..stats.intervals import success_interval  # It needs NumPy, which `--help` must not wait for.

        return OverSeeds(mean, success_interval(values, sum(seed.episodes for seed in confirmed.per_seed)), values)
    return OverSeeds(mean, confirmed.interval if measure == "success" else confirmed.score_interval, values)


def peak_text(peak: Peak) -> str:
    """Such as `success 0.79, score 3.1, at 15,000 steps`."""
    result = Result(0, success=peak.success, score=peak.score, fail_rate=peak.fail_rate)
    return f"{measures(result)}, at {peak.steps:,} steps"


def peak_note(confirmed: Confirmed, training: str = "Training") -> str:
    """Empty unless the figure needs a word on which checkpoint it is of."""
    if not is_measured(confirmed):
        return ""
    if confirmed.peak is None:
        return "An earlier release made this figure. It is that of the best checkpoint, not of the end of training."
    lost = f"{training} peaked earlier and then lost it. The figure is that of the end of training, not of the peak."
    return lost if confirmed.peak.parts else ""
