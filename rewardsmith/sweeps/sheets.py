"""A table as a person reads it: titled grids of short texts, whatever the format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..core.wording import number
from ..pages.figures import figure, seeds
from .outcomes import Outcome
from .statistics import Estimate
from .table import Cost, Row, Table

UNKNOWN = "-"
KEY = (
    "Figures are confirmed on fresh seeds, with 95% intervals over the repeats in brackets. "
    "Seeds counts the trainings behind a row, and a peak is of their best checkpoints. "
    "Normalised is (arm - sparse) / |native - sparse|. A dash is unknown."
)
_COSTS = ["Env steps", "CPU s", "Tokens in", "Tokens out", "USD"]
_MESSAGE_LENGTH = 200


@dataclass(frozen=True)
class Sheet:
    """The first `names` columns hold names or prose, and the rest figures."""

    title: str
    head: list[str]
    rows: list[list[str]]
    names: int


def sheets(table: Table) -> list[Sheet]:
    """Those that have rows."""
    every = [_results(table), _overall(table), _improvements(table), _costs(table), _troubles(table)]
    return [sheet for sheet in every if sheet.rows]


def rate(value: float) -> str:
    return f"{value:.2f}"


def note(outcome: Outcome) -> str:
    if outcome.source:
        return "" if outcome.source == "confirmation" else f"Counted at the figure of {outcome.source}."
    text = " ".join(outcome.message.split())
    return text if len(text) <= _MESSAGE_LENGTH else f"{text[:_MESSAGE_LENGTH]}..."


def label(outcome: Outcome) -> str:
    """A cell's result in a few words, such as `-16.3, fail rate 0.97 (3 seeds)`."""
    if not (outcome.source and outcome.measure):
        return ""
    said = figure(getattr(outcome, outcome.measure), outcome.measure)
    said += f", fail rate {_known(outcome.fail_rate, rate)}" if outcome.can_fail else ""
    return f"{said} ({seeds(outcome.seeds)})" if outcome.seeds else said


def _results(table: Table) -> Sheet:
    fails, peaks = table.can_fail, any(row.peak for row in table.rows)
    head = ["Task", "Arm", "Runs", "Success", *["Fail rate"] * fails, "Score", "Normalised", "Seeds", *["Peak"] * peaks]
    rows = []
    for r in table.rows:
        figures = [_estimate(r.success, rate), *[_estimate(r.fail_rate, rate)] * fails, _estimate(r.score, number)]
        rows.append([r.task, r.arm, _runs(r), *figures, _known(r.normalised, rate), str(r.seeds), *[_peak(r)] * peaks])
    return Sheet("By task", head, rows, 2)


def _peak(row: Row) -> str:
    if not (row.peak and row.measure):
        return UNKNOWN
    fails = "" if row.peak.fail_rate is None else f", fail rate {rate(row.peak.fail_rate)}"
    return f"{row.measure} {figure(getattr(row.peak, row.measure), row.measure)}{fails}"


def _overall(table: Table) -> Sheet:
    fails = table.can_fail
    head = ["Arm", "Success", "Tasks", *["Fail rate", "Tasks"] * fails, "Normalised", "Tasks", "Seeds"]
    rows = []
    for o in table.overall:
        rates = _over(o.success, o.success_tasks) + _over(o.fail_rate, o.fail_rate_tasks) * fails
        rows.append([o.arm, *rates, *_over(o.normalised, o.normalised_tasks), str(o.seeds)])
    return Sheet("Interquartile mean over tasks", head, rows, 1)


def _improvements(table: Table) -> Sheet:
    rows = [[each.arm, each.over, *_over(each.probability, each.tasks)] for each in table.improvements]
    return Sheet("Probability of improvement", ["Arm", "Over", "Probability", "Tasks"], rows, 2)


def _costs(table: Table) -> Sheet:
    return Sheet("Spent in all", ["Arm", *_COSTS], [[each.arm, *_cost(each.spent)] for each in table.overall], 1)


def _troubles(table: Table) -> Sheet:
    rows = [[each.cell.name, each.status, note(each)] for each in table.cells if each.source != "confirmation"]
    return Sheet("Cells with no confirmed winner", ["Cell", "Status", "Note"], rows, 3)


def _runs(row: Row) -> str:
    count = str(row.runs) if row.runs == row.cells else f"{row.runs} of {row.cells}"
    others = ", ".join(f"{n} {status}" for status, n in row.statuses.items() if status != "finished")
    return f"{count} ({others})" if others else count


def _over(estimate: Estimate | None, tasks: Sequence[str]) -> list[str]:
    return [_estimate(estimate, rate), str(len(tasks))]


def _cost(cost: Cost) -> list[str]:
    counts = (cost.env_steps, cost.cpu_seconds, cost.input_tokens, cost.output_tokens)
    dollars = _known(cost.usd, number if 0 < (cost.usd or 0) < 0.01 else rate)
    return [*(_known(count, "{:,.0f}".format) for count in counts), dollars]


def _estimate(estimate: Estimate | None, show: Callable[[float], str]) -> str:
    if estimate is None:
        return UNKNOWN
    ends = estimate.interval
    return show(estimate.value) + (f" ({show(ends[0])} to {show(ends[1])})" if ends else "")


def _known(value: float | None, show: Callable[[float], str]) -> str:
    return UNKNOWN if value is None else show(value)
