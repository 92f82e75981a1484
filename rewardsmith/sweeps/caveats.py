"""What a reader must know before comparing the arms of a table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .groups import Group, baselines_of, mean_of
from .outcomes import Outcome
from .statistics import normalised

# Ties in a race move a search's steps by a little, even between arms with the same settings.
BUDGET_SLACK = 1.1
_MOST_NAMES = 8

Tasks = Mapping[str, Sequence[Group]]


@dataclass(frozen=True)
class Caveat:
    code: str
    message: str


def caveats(tasks: Tasks) -> list[Caveat]:
    outcomes = [outcome for groups in tasks.values() for group in groups for outcome in group.outcomes]
    return [
        *_without_result(outcomes),
        *_no_signal(outcomes),
        *_mixed_checkpoints(outcomes),
        *_lost_peaks(outcomes),
        *_unequal_tasks(tasks),
        *_unequal_budgets(tasks, "steps for each training", lambda outcome: outcome.steps, 1.0),
        *_unequal_budgets(tasks, "search steps spent", lambda outcome: outcome.search_steps, BUDGET_SLACK),
        *_score_only(tasks),
        *_fails_first(tasks),
        *_poor_baselines(tasks),
    ]


def _without_result(outcomes: Sequence[Outcome]) -> Iterator[Caveat]:
    if statuses := Counter(outcome.status for outcome in outcomes if not outcome.source):
        kinds = ", ".join(f"{count} {status}" for status, count in statuses.items())
        message = f"No result in {statuses.total()} of {len(outcomes)} cells ({kinds}). Only the costs count them."
        yield Caveat("incomplete", message)


def _no_signal(outcomes: Sequence[Outcome]) -> Iterator[Caveat]:
    if sources := Counter(outcome.source for outcome in outcomes if outcome.status == "no-signal"):
        kinds = ", ".join(f"{count} at the figure of {source}" for source, count in sources.items())
        yield Caveat("no-signal", f"A search that found no signal counts against its arm: {kinds}.")


def _mixed_checkpoints(outcomes: Sequence[Outcome]) -> Iterator[Caveat]:
    older = [outcome.cell.name for outcome in outcomes if outcome.seeds and not outcome.peak]
    if older and any(outcome.peak for outcome in outcomes):
        why = "Cells made by an earlier release report the best checkpoint of the whole training, and the rest its end"
        yield Caveat("mixed-checkpoints", f"{why}, so they do not compare. The older cells: {_some(older)}.")


def _lost_peaks(outcomes: Sequence[Outcome]) -> Iterator[Caveat]:
    if names := [outcome.cell.name for outcome in outcomes if outcome.peak and outcome.peak.parts]:
        message = "Training peaked earlier and then lost it, and the figures are those of the end of training"
        yield Caveat("lost-peak", f"{message}: {_some(names)}.")


def _unequal_tasks(tasks: Tasks) -> Iterator[Caveat]:
    covered = {task: {group.arm for group in groups if group.values} for task, groups in tasks.items()}
    arms = dict.fromkeys(group.arm for groups in tasks.values() for group in groups)
    lacking = {arm: [task for task, have in covered.items() if have and arm not in have] for arm in arms}
    if gaps := [f"'{arm}' lacks {_some(missing)}" for arm, missing in lacking.items() if missing]:
        why = "The arms do not cover the same tasks, so their interquartile means do not compare"
        yield Caveat("unequal-tasks", f"{why}: {_some(gaps, '; ')}.")


def _unequal_budgets(
    tasks: Tasks, what: str, budget: Callable[[Outcome], int | None], slack: float
) -> Iterator[Caveat]:
    """One caveat for all the tasks that have the same arms at the two extremes."""
    found: dict[tuple[str, str], list[tuple[str, float, float]]] = defaultdict(list)
    for task, groups in tasks.items():
        means = {group.arm: mean for group in groups if (mean := mean_of(map(budget, group.results))) is not None}
        if means and max(means.values()) > slack * min(means.values()):
            least, most = min(means, key=means.__getitem__), max(means, key=means.__getitem__)
            found[least, most].append((task, means[least], means[most]))
    for (least, most), cases in found.items():
        where = _some(f"{task} ({high:,.0f} against {low:,.0f})" for task, low, high in cases)
        yield Caveat("unequal-budgets", f"Budgets differ in {what}: '{most}' had more than '{least}' on {where}.")


def _score_only(tasks: Tasks) -> Iterator[Caveat]:
    if names := [
        task for task, groups in tasks.items() if groups[0].measure == "score" and not _is_fails_first(groups)
    ]:
        yield Caveat("score-only", f"Compared by score, and left out of the mean of success: {_some(names)}.")


def _fails_first(tasks: Tasks) -> Iterator[Caveat]:
    chosen = {task: groups for task, groups in tasks.items() if _is_fails_first(groups)}
    if chosen:
        how = f"Compared by fail rate and then score, and left out of the mean of success: {_some(chosen)}"
        yield Caveat("fail-first", f"{how}. The normalised score is of score alone, so read it beside the fail rate.")
    arms = (group for groups in chosen.values() for group in groups)
    if unknown := [f"'{group.arm}' on {group.task}" for group in arms if group.results and not group.fail_rates]:
        why = "An earlier release kept no fail rate, so these are compared by score alone and may fail more often"
        yield Caveat("unknown-fail-rate", f"{why}: {_some(unknown, '; ')}.")


def _is_fails_first(groups: Sequence[Group]) -> bool:
    return any(group.fails_first for group in groups)


def _poor_baselines(tasks: Tasks) -> Iterator[Caveat]:
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for task, groups in tasks.items():
        for group in groups:
            if group.values and not group.baseline and (fault := _fault_of(*baselines_of(group, groups))):
                found[fault][task] = None
    for fault, names in found.items():
        yield Caveat("baselines", f"The normalised score is {fault}: {_some(names)}.")


def _fault_of(native: Sequence[float], sparse: Sequence[float]) -> str | None:
    if not (native and sparse):
        return "unknown where native or sparse has no result"
    if normalised(0.0, mean_of(native), mean_of(sparse)) is None:
        return "unknown where native and sparse tie"
    if min(native) <= max(sparse) and min(sparse) <= max(native):
        return "unsteady where the runs of native and sparse overlap"
    return None


def _some(names: Iterable[str], between: str = ", ") -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_NAMES} more" if len(listed) > _MOST_NAMES else ""
    return between.join(listed[:_MOST_NAMES]) + more
