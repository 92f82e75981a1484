"""What each cell of a sweep came to. Reading it runs no stored code."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Literal

from ..core.errors import InputError
from ..core.files import read_json
from ..core.results import Result, rank
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder
from ..runs.standing import Standing
from ..runs.summary import Confirmed, Peak, RunSummary, Spent, summarise_run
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
