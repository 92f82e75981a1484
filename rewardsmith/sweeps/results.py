"""What each cell of a sweep came to, grouped by task and arm. Reading it runs no stored code."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal

from ..data.metrics import Result
from ..errors import InputError
from ..files import read_json
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder
from ..runs.leaderboard import Standing
from ..runs.summary import Confirmed, Peak, RunSummary, Spent, summarise_run
from ..stats.ranking import rank
from .folder import Cell, cell_error, cell_folder

Measure = Literal["success", "score"]
Source = Literal["confirmation", "failed confirmation", "random play"]

# What a file that is valid JSON of the wrong shape raises, somewhere in the reading.
_DAMAGE = (InputError, OSError, LookupError, TypeError, ValueError, AttributeError, OverflowError)
# The square of a larger figure could overflow.
_LARGEST = 1e100


@dataclass(frozen=True)
class Outcome:
    """`status` is its run's, or else `missing`, `damaged` or `unconfirmed`. `source` is None if it has no result.

    `steps` is the budget of one training, and `search_steps` what the search spent before confirmation. `progress`
    has, after each round, the env steps so far and the best unconfirmed figure so far. `can_fail` says that the
    task has `measure.fail`. Cells of the first release have no `peak`, and their confirmations no `fail_rate`.
    """

    cell: Cell
    status: str
    message: str = ""
    run: str | None = None
    measure: Measure | None = None
    source: Source | None = None
    success: float | None = None
    score: float | None = None
    episodes: int = 0
    random_score: float | None = None
    steps: int | None = None
    search_steps: int | None = None
    spent: Spent | None = None
    progress: list[tuple[int, float]] = field(default_factory=list)
    can_fail: bool = False
    fail_rate: float | None = None
    seeds: int = 0
    peak: Peak | None = None

    def __post_init__(self) -> None:
        figures = (self.success, self.score, self.episodes, self.random_score, self.steps, self.search_steps)
        costs = [cost for cost in astuple(self.spent) if not isinstance(cost, str)] if self.spent else []
        peak = astuple(self.peak) if self.peak else ()
        for figure in (*figures, *costs, *peak, *(number for point in self.progress for number in point)):
            if figure is not None and not (math.isfinite(figure) and abs(figure) < _LARGEST):
                raise ValueError(f"{figure} is not a usable figure")
        for name, rate in (("success", self.success), ("fail", self.fail_rate)):
            if rate is not None and not (0 <= rate <= 1 and self.episodes > 0):
                raise ValueError(f"{rate} of {self.episodes} episodes is not a {name} rate")


def read_outcome(dir: Path, cell: Cell) -> Outcome:
    """Never raises: a damaged cell must not hide the rest."""
    path = cell_folder(dir, cell)
    try:
        error = cell_error(dir, cell)
        if not (path / "run.json").exists():
            return Outcome(cell, "failed", error) if error else Outcome(cell, "missing", "It has not been run.")
        return _of_run(cell, RunFolder(path), error)
    except _DAMAGE as fault:
        told = isinstance(fault, InputError)
        return Outcome(cell, "damaged", str(fault) if told else f"{path} cannot be read ({fault!r}).")


def _of_run(cell: Cell, folder: RunFolder, error: str | None) -> Outcome:
    run, task = summarise_run(folder), folder.stored_task
    measure: Measure | None = "success" if task.measure.success else "score" if task.measure.score else None
    source, figures, episodes = _result(folder, run)
    status, message = str(run.status), str(run.message or error or "")
    if figures is None or measure is None or getattr(figures, measure) is None:
        source, figures = None, None
        if status in ("finished", "no-signal"):
            status, message = "unconfirmed", message or "It has no confirmed figure."
        elif error and status == "interrupted":
            status, message = "failed", error
    random, confirmed = run.baselines.get("random"), figures if isinstance(figures, Confirmed) else None
    # The highest score may be that of a candidate which ranks last.
    ranked = folder.candidates() if measure == "score" and task.measure.fail else []
    return Outcome(
        cell,
        status,
        message,
        run.run,
        measure,
        source,
        success=figures.success if figures else None,
        score=figures.score if figures else None,
        episodes=episodes,
        random_score=random.score if random else None,
        steps=task.train.steps,
        search_steps=None if cell.baseline else sum(c.env_steps for c in run.candidates) + _trial_steps(folder),
        spent=run.spent,
        progress=_progress(run, measure, ranked) if measure and not cell.baseline else [],
        can_fail=bool(task.measure.fail),
        fail_rate=figures.fail_rate if figures else None,
        seeds=len(confirmed.per_seed) if confirmed else 0,
        peak=confirmed.peak if confirmed else None,
    )


def _result(folder: RunFolder, run: RunSummary) -> tuple[Source | None, Confirmed | Result | None, int]:
    """A search that found nothing has a result too. Leaving it out would flatter the arms that often fail."""
    if run.status == "finished" and run.best and run.best.confirmed:
        return "confirmation", run.best.confirmed, _episodes(run.best.confirmed)
    if run.status != "no-signal":
        return None, None, 0
    tried = [c.id for c in Standing(folder).contenders(folder.candidates()) if c.id in folder.state.confirmations]
    if tried:
        failed = Confirmed.from_dict(folder.state.confirmations[tried[0]])
        return "failed confirmation", failed, _episodes(failed)
    return "random play", run.baselines["random"], run.baselines["random"].episodes


def _episodes(confirmed: Confirmed) -> int:
    return sum(seed.episodes for seed in confirmed.per_seed)


def _trial_steps(folder: RunFolder) -> int:
    stages = (path for top in ("tuning", "retrials") for path in folder.path.glob(f"{top}/*/*/stage-*/result.json"))
    return sum(read_json(path, parse=dict).get("env_steps", 0) for path in stages)


def _progress(run: RunSummary, measure: Measure, ranked: Sequence[Candidate]) -> list[tuple[int, float]]:
    """By round, since a round's candidates train side by side. Until one has trained, random play is the best.

    Where candidates are given to be `ranked`, the best figure is that of their leader.
    """
    points = []
    for round in sorted({candidate.round for candidate in run.candidates}):
        so_far = [candidate for candidate in run.candidates if candidate.round <= round]
        figures = [figure for candidate in so_far if (figure := getattr(candidate, measure)) is not None]
        best = max(figures, default=getattr(run.baselines.get("random"), measure, None))
        if results := {c.id: c.result for c in ranked if c.result and c.round <= round}:
            best = getattr(results[rank(results)[0]], measure)
        if best is not None:
            points.append((sum(candidate.env_steps for candidate in so_far), best))
    return points


@dataclass(frozen=True)
class Group:
    """`measure` is the task's headline: success where it has one, or else score."""

    task: str
    arm: str
    measure: Measure | None
    outcomes: Sequence[Outcome]

    @property
    def baseline(self) -> str | None:
        return self.outcomes[0].cell.baseline

    @cached_property
    def results(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.source]

    @cached_property
    def values(self) -> list[float]:
        return self.figures(self.measure) if self.measure else []

    @property
    def can_fail(self) -> bool:
        return any(outcome.can_fail for outcome in self.outcomes)

    @property
    def fails_first(self) -> bool:
        """Whether a lower fail rate ranks above a higher score."""
        return self.can_fail and self.measure == "score"

    @cached_property
    def fail_rates(self) -> list[float]:
        """Empty unless every result has one, since a mean of some would stand beside a score of all."""
        rates = self.figures("fail_rate")
        return rates if len(rates) == len(self.results) else []

    @property
    def seeds(self) -> int:
        return sum(outcome.seeds for outcome in self.results)

    @property
    def random_score(self) -> float | None:
        return mean_of(outcome.random_score for outcome in self.results)

    def figures(self, measure: Measure | Literal["fail_rate"]) -> list[float]:
        return [figure for outcome in self.results if (figure := getattr(outcome, measure)) is not None]

    def serves(self, other: "Group") -> bool:
        """Whether this baseline was trained under the other's varied settings."""
        own, others = self.outcomes[0].cell.varied, other.outcomes[0].cell.varied
        return all(key in others and others[key] == value for key, value in own.items())


def by_task(outcomes: Iterable[Outcome]) -> dict[str, list[Group]]:
    """In the order of the sweep's list."""
    sorted_out: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        sorted_out[outcome.cell.task][outcome.cell.arm].append(outcome)
    tasks = {}
    for task, arms in sorted_out.items():
        measures = Counter(outcome.measure for own in arms.values() for outcome in own if outcome.measure)
        measure = measures.most_common(1)[0][0] if measures else None
        tasks[task] = [Group(task, arm, measure, own) for arm, own in arms.items()]
    return tasks


def baselines_of(group: Group, same_task: Sequence[Group]) -> tuple[list[float], list[float]]:
    """The results of `native` and of `sparse`. Either may be empty."""

    def results(name: str) -> list[float]:
        return next((other.values for other in same_task if other.baseline == name and other.serves(group)), [])

    return results("native"), results("sparse")


def mean_of(values: Iterable[float | None]) -> float | None:
    """Of those that are known."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
