"""A sweep's table: means by task, interquartile means, probabilities of improvement, costs and caveats."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from ..data.metrics import Result, listed, mean_rules, pool
from ..runs.figures import TITLES
from ..runs.summary import Peak, Variant
from ..stats.aggregate import Estimate, Runs, iqm_estimate, normalised, pairs_won, probability_of_improvement
from ..stats.intervals import score_interval, success_interval, t_interval
from ..stats.ranking import TIE_Z, rate_lead
from .cells import CellResult, Measure, read_cells, read_result
from .groups import Group, baselines_of, by_task, mean_of

# Ties in a race move a search's steps by a little, even between arms with the same settings.
BUDGET_SLACK = 1.1
# Beyond this many arms, nobody could read every pair.
MOST_ARMS = 16

Tasks = Mapping[str, Sequence[Group]]
# By arm, and then by task.
Arms = Mapping[str, Mapping[str, Group]]


@dataclass(frozen=True)
class Cost:
    """Totals over cells, with or without a result. A total is None if any cell's share of it is unknown."""

    env_steps: int | None
    cpu_seconds: float | None
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None


@dataclass(frozen=True)
class Row:
    """One arm on one task: means over the `runs` of its `cells` that have a result. `normalised` is of `measure`.

    `seeds` counts the trainings behind all of those runs. `peak.parts` is true if it is for any of them, and so is a
    variant's `breaks`. A `guided` row has the means of the `guide` itself, and of `sparse` under it.
    """

    task: str
    arm: str
    baseline: str | None
    measure: Measure | None
    cells: int
    runs: int
    statuses: dict[str, int]
    success: Estimate | None
    score: Estimate | None
    normalised: float | None
    spent: Cost
    fail_rate: Estimate | None
    seeds: int
    peak: Peak | None
    rules: dict[str, Estimate | None]
    variants: dict[str, Variant]
    guided: bool
    guide: Result | None
    sparse: Result | None


@dataclass(frozen=True)
class Overall:
    """One arm's interquartile means, each with the tasks that it is over. `seeds` are those of all its tasks."""

    arm: str
    success: Estimate | None
    success_tasks: list[str]
    normalised: Estimate | None
    normalised_tasks: list[str]
    spent: Cost
    fail_rate: Estimate | None
    fail_rate_tasks: list[str]
    seeds: int


@dataclass(frozen=True)
class Improvement:
    """The chance that a run of `arm` ranks above a run of `over`, on the tasks where both have results."""

    arm: str
    over: str
    probability: Estimate
    tasks: list[str]


@dataclass(frozen=True)
class Caveat:
    """Something that a reader must know before comparing the arms. `code` names its kind for programs."""

    code: str
    message: str


@dataclass(frozen=True)
class Table:
    sweep: str
    rows: list[Row]
    overall: list[Overall]
    improvements: list[Improvement]
    caveats: list[Caveat]
    cells: list[CellResult]

    @property
    def can_fail(self) -> bool:
        """Whether any task has `measure.fail`."""
        return any(each.can_fail for each in self.cells)

    @property
    def rules(self) -> list[str]:
        """The names of the rules of all the tasks."""
        return list(dict.fromkeys(name for row in self.rows for name in row.rules))

    def _repr_html_(self) -> str:
        from ..web.notebook import tables_html
        from .formats import LEGEND, sections

        shown = [(section.title, section.head, section.rows) for section in sections(self)]
        return tables_html(shown, [LEGEND, *(f"Note: {caveat.message}" for caveat in self.caveats)])


def tabulate(dir: Path) -> Table:
    results = [read_result(dir, cell) for cell in read_cells(dir)]
    tasks = by_task(results)
    arms: dict[str, dict[str, Group]] = defaultdict(dict)
    for group in itertools.chain(*tasks.values()):
        arms[group.arm][group.task] = group
    caveats = _caveats(tasks)
    if len(arms) > MOST_ARMS:
        only = "so each is compared only with the first arm and with the first baseline of each kind."
        caveats.append(Caveat("many-arms", f"There are {len(arms)} arms, {only}"))
    return Table(
        sweep=str(dir.resolve()),
        rows=[_row(group, groups) for groups in tasks.values() for group in groups],
        overall=[_overall(arm, list(own.values()), tasks) for arm, own in arms.items()],
        improvements=[found for pair in _pairs(arms) if (found := _improvement(arms, *pair))],
        caveats=caveats,
        cells=results,
    )


def _row(group: Group, same_task: Sequence[Group]) -> Row:
    rates, scores, fails = group.figures("success"), group.figures("score"), group.fail_rates
    episodes = sum(each.episodes for each in group.results)
    return Row(
        group.task,
        group.arm,
        group.baseline,
        group.measure,
        cells=len(group.cells),
        runs=len(group.results),
        statuses=dict(Counter(each.status for each in group.cells)),
        success=Estimate(fmean(rates), success_interval(rates, episodes)) if rates else None,
        score=Estimate(fmean(scores), score_interval(scores, group.random_score)) if scores else None,
        normalised=_normalised(group, same_task),
        spent=_cost(group.cells),
        fail_rate=Estimate(fmean(fails), success_interval(fails, episodes)) if fails else None,
        seeds=group.seeds,
        peak=_peak(group),
        rules={name: _rule(group, name) for each in group.results for name in each.rules},
        variants=_variants(group),
        guided=group.guided,
        guide=_pooled([each.guide for each in group.results]),
        sparse=_pooled([each.sparse for each in group.results]),
    )


def _pooled(results: Sequence[Result | None]) -> Result | None:
    """None unless all are known."""
    known = [result for result in results if result]
    return pool(known) if known and len(known) == len(results) else None


def _rule(group: Group, name: str) -> Estimate | None:
    values = [value for each in group.results if (value := each.rules.get(name)) is not None]
    return Estimate(fmean(values), t_interval(values)) if len(values) == len(group.results) else None


def _variants(group: Group) -> dict[str, Variant]:
    """Those that every result has. A run with no confirmed policy has none."""
    found = {}
    for name in group.results[0].variants if group.results else ():
        if len(own := [each.variants[name] for each in group.results if name in each.variants]) == len(group.results):
            means = {measure: mean_of(getattr(each, measure) for each in own) for measure in TITLES}
            rules, episodes = mean_rules([each.rules for each in own]), sum(each.episodes for each in own)
            breaks = any(each.breaks for each in own)
            found[name] = Variant(**means, rules=rules, episodes=episodes, breaks=breaks, fault=None)
    return found


def _peak(group: Group) -> Peak | None:
    """None unless every result has one."""
    peaks = [each.peak for each in group.results if each.peak]
    if not peaks or len(peaks) < len(group.results):
        return None
    means = {name: mean_of(getattr(peak, name) for peak in peaks) for name in ("success", "score", "fail_rate")}
    return Peak(**means, steps=round(fmean(peak.steps for peak in peaks)), parts=any(peak.parts for peak in peaks))


def _normalised(group: Group, same_task: Sequence[Group]) -> float | None:
    native, sparse = baselines_of(group, same_task)
    return normalised(fmean(group.values), mean_of(native), mean_of(sparse)) if group.values else None


def _overall(arm: str, own: Sequence[Group], tasks: Tasks) -> Overall:
    rated = [group for group in own if group.measure == "success" and group.values]
    # A baseline's normalised score is 0 or 1 by definition.
    scaled = [group for group in own if not group.baseline and _normalised(group, tasks[group.task]) is not None]
    failing = [group for group in own if group.fail_rates]
    return Overall(
        arm,
        _as_rate(iqm_estimate([_runs(group) for group in rated])) if rated else None,
        [group.task for group in rated],
        iqm_estimate([_runs(group, *baselines_of(group, tasks[group.task])) for group in scaled]) if scaled else None,
        [group.task for group in scaled],
        _cost(each for group in own for each in group.cells),
        _as_rate(iqm_estimate([Runs(group.fail_rates, 0.0, 1.0) for group in failing])) if failing else None,
        [group.task for group in failing],
        sum(group.seeds for group in own),
    )


def _runs(group: Group, native: Sequence[float] = (), sparse: Sequence[float] = ()) -> Runs:
    floor, ceiling = (0.0, 1.0) if group.measure == "success" else (group.random_score, None)
    return Runs(group.values, floor, ceiling, native, sparse)


def _as_rate(estimate: Estimate) -> Estimate:
    ends = estimate.interval
    return Estimate(min(1.0, estimate.value), [max(0.0, ends[0]), min(1.0, ends[1])] if ends else None)


def _pairs(arms: Arms) -> list[tuple[str, str]]:
    """Each pair once, with any baseline second."""
    kinds = {arm: next(iter(own.values())).baseline for arm, own in arms.items()}
    order = sorted(arms, key=lambda arm: kinds[arm] is not None)
    firsts = set({kinds[arm]: arm for arm in reversed(order)}.values())
    return [pair for pair in itertools.combinations(order, 2) if len(arms) <= MOST_ARMS or firsts & set(pair)]


def _improvement(arms: Arms, arm: str, over: str) -> Improvement | None:
    first, second = arms[arm], arms[over]
    shared = [task for task in first if task in second and first[task].values and second[task].values]
    if not shared:
        return None
    return Improvement(
        arm, over, probability_of_improvement([_wins(first[task], second[task]) for task in shared]), shared
    )


def _wins(first: Group, second: Group) -> np.ndarray:
    """By the measure, except that with no test of success a clearly lower fail rate decides, as in a search."""
    wins = pairs_won(first.values, second.values)
    if not (first.fails_first and first.fail_rates and second.fail_rates):
        return wins
    ours, theirs = (
        [Result(each.episodes, fail_rate=each.fail_rate) for each in group.results if each.score is not None]
        for group in (first, second)
    )
    leads = np.array([[rate_lead(own, other) for other in theirs] for own in ours])
    return np.where(abs(leads) < TIE_Z, wins, leads > 0)


def _cost(results: Iterable[CellResult]) -> Cost:
    """A cell that never had a run folder spent nothing, but what a damaged one spent is unknown."""
    spent = [each.spent for each in results if each.spent or each.status == "damaged"]
    totals = {}
    for name in Cost.__dataclass_fields__:
        shares: list = [getattr(each, name, None) for each in spent]
        totals[name] = None if None in shares or not shares else round(sum(shares), 10)
    return Cost(**totals)


def _caveats(tasks: Tasks) -> list[Caveat]:
    results = [each for groups in tasks.values() for group in groups for each in group.cells]
    return [
        *_without_result(results),
        *_no_signal(results),
        *_guided(results),
        *_mixed_checkpoints(results),
        *_lost_peaks(results),
        *_unequal_tasks(tasks),
        *_unequal_budgets(tasks, "steps for each training", lambda each: each.steps, 1.0),
        *_unequal_budgets(tasks, "search steps spent", lambda each: each.search_steps, BUDGET_SLACK),
        *_without_success(tasks),
        *_poor_baselines(tasks),
    ]


def _without_result(results: Sequence[CellResult]) -> Iterator[Caveat]:
    if statuses := Counter(each.status for each in results if not each.source):
        kinds = ", ".join(f"{count} {status}" for status, count in statuses.items())
        message = f"No result in {statuses.total()} of {len(results)} cells ({kinds}). Only the costs count them."
        yield Caveat("incomplete", message)


def _no_signal(results: Sequence[CellResult]) -> Iterator[Caveat]:
    if sources := Counter(each.source for each in results if each.status == "no-signal"):
        kinds = ", ".join(f"{count} at the figure of {source}" for source, count in sources.items())
        yield Caveat("no-signal", f"A search that found no signal counts against its arm: {kinds}.")


def _guided(results: Sequence[CellResult]) -> Iterator[Caveat]:
    if arms := dict.fromkeys(f"'{each.cell.arm}'" for each in results if each.cell.guided):
        why = "These arms also learnt from a guide's episodes, so their figures are not what a reward teaches alone"
        yield Caveat("guided", f"{why}: {listed(arms, between='; ')}.")
    if names := [each.cell.name for each in results if each.beats_sparse is False]:
        yield Caveat("like-sparse", f"Not clearly above `sparse` under the same guide: {listed(names)}.")


def _mixed_checkpoints(results: Sequence[CellResult]) -> Iterator[Caveat]:
    older = [each.cell.name for each in results if each.seeds and not each.peak]
    if older and any(each.peak for each in results):
        why = "Cells made by an earlier release report the best checkpoint of the whole training, and the rest its end"
        yield Caveat("mixed-checkpoints", f"{why}, so they do not compare. The older cells: {listed(older)}.")


def _lost_peaks(results: Sequence[CellResult]) -> Iterator[Caveat]:
    if names := [each.cell.name for each in results if each.peak and each.peak.parts]:
        message = "Training peaked earlier and then lost it, and the figures are those of the end of training"
        yield Caveat("lost-peak", f"{message}: {listed(names)}.")


def _unequal_tasks(tasks: Tasks) -> Iterator[Caveat]:
    covered = {task: {group.arm for group in groups if group.values} for task, groups in tasks.items()}
    arms = dict.fromkeys(group.arm for groups in tasks.values() for group in groups)
    lacking = {arm: [task for task, have in covered.items() if have and arm not in have] for arm in arms}
    if gaps := [f"'{arm}' lacks {listed(missing)}" for arm, missing in lacking.items() if missing]:
        why = "The arms do not cover the same tasks, so their interquartile means do not compare"
        yield Caveat("unequal-tasks", f"{why}: {listed(gaps, between='; ')}.")


def _unequal_budgets(
    tasks: Tasks, what: str, budget: Callable[[CellResult], int | None], slack: float
) -> Iterator[Caveat]:
    """One caveat for all the tasks that have the same arms at the two extremes."""
    found: dict[tuple[str, str], list[tuple[str, float, float]]] = defaultdict(list)
    for task, groups in tasks.items():
        means = {group.arm: mean for group in groups if (mean := mean_of(map(budget, group.results))) is not None}
        if means and max(means.values()) > slack * min(means.values()):
            least, most = min(means, key=means.__getitem__), max(means, key=means.__getitem__)
            found[least, most].append((task, means[least], means[most]))
    for (least, most), cases in found.items():
        where = listed((f"{task} ({high:,.0f} against {low:,.0f})" for task, low, high in cases))
        yield Caveat("unequal-budgets", f"Budgets differ in {what}: '{most}' had more than '{least}' on {where}.")


def _without_success(tasks: Tasks) -> Iterator[Caveat]:
    by_fail_rate = {task: groups for task, groups in tasks.items() if any(group.fails_first for group in groups)}
    if names := [task for task, groups in tasks.items() if groups[0].measure == "score" and task not in by_fail_rate]:
        yield Caveat("score-only", f"Compared by score, and left out of the mean of success: {listed(names)}.")
    if by_fail_rate:
        how = f"Compared by fail rate and then score, and left out of the mean of success: {listed(by_fail_rate)}"
        yield Caveat("fail-first", f"{how}. The normalised score is of score alone, so read it beside the fail rate.")
    arms = (group for groups in by_fail_rate.values() for group in groups)
    if unknown := [f"'{group.arm}' on {group.task}" for group in arms if group.results and not group.fail_rates]:
        why = "An earlier release kept no fail rate, so these are compared by score alone and may fail more often"
        yield Caveat("unknown-fail-rate", f"{why}: {listed(unknown, between='; ')}.")


def _poor_baselines(tasks: Tasks) -> Iterator[Caveat]:
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for task, groups in tasks.items():
        for group in groups:
            if group.values and not group.baseline and (fault := _baseline_fault(*baselines_of(group, groups))):
                found[fault][task] = None
    for fault, names in found.items():
        yield Caveat("baselines", f"The normalised score is {fault}: {listed(names)}.")


def _baseline_fault(native: Sequence[float], sparse: Sequence[float]) -> str | None:
    if not (native and sparse):
        return "unknown where native or sparse has no result"
    if normalised(0.0, mean_of(native), mean_of(sparse)) is None:
        return "unknown where native and sparse tie"
    if min(native) <= max(sparse) and min(sparse) <= max(native):
        return "unsteady where the runs of native and sparse overlap"
    return None
