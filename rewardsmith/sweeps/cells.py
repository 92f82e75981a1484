"""A sweep's cells: their index and folders, each one's status and result, and their groups by task and arm.

Reading them runs no stored code.
"""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ..data.metrics import Result, measures
from ..errors import InputError, RewardsmithError
from ..files import from_json, read_json, read_text, write_json, write_text
from ..llm.cost import spent
from ..runs.figures import TITLES
from ..runs.folder import Candidate, RunFolder
from ..runs.guide import read_guide
from ..runs.layout import HEADER, RESULT, Layout, stages
from ..runs.leaderboard import Leaderboard
from ..runs.summary import Confirmed, Peak, RunSummary, Spent, Variant, guided_sparse, summarise_run
from ..stats.ranking import rank

FORMAT = 1
INDEX = "sweep.json"
# The statuses of a cell that has its result.
DONE = ("finished", "no-signal")
_PLAIN_NAME = re.compile(r"\w[\w.=+-]*")
Measure = Literal["success", "score"]
FigureSource = Literal["confirmation", "failed confirmation", "random play"]

# What a file that is valid JSON of the wrong shape raises, somewhere in the reading.
_DAMAGE = (InputError, OSError, LookupError, TypeError, ValueError, AttributeError, OverflowError)
# The square of a larger figure could overflow.
_LARGEST = 1e100


@dataclass(frozen=True)
class Cell:
    """One run of a sweep. `arm` labels everything but its task and its repeat, which counts from 0.

    A baseline has no method, and a method that asks no model has no model. `varied` holds the settings of `[vary]`
    that apply to it: for a baseline, only those that affect training. The arm of a `guided` cell says that it is.
    """

    name: str
    task: str
    arm: str
    method: str | None
    model: str | None
    baseline: str | None
    varied: dict[str, Any]
    repeat: int
    guided: bool = field(default=False, kw_only=True)


def read_cells(dir: Path) -> list[Cell]:
    """The cells of the grid that was last run in `dir`, begun or not."""
    from pydantic import TypeAdapter, ValidationError

    path = dir / INDEX
    if not path.is_file():
        raise InputError("not-a-sweep", f"{dir} is not a sweep's folder: it has no {INDEX}.")
    index = read_json(path, remedy := "Delete it, and run the sweep again to list the cells anew.")
    if not isinstance(index, dict) or not isinstance(index.get("format"), int):
        raise InputError("not-a-sweep", f"{dir} is not a sweep's folder: its {INDEX} is not one of ours.")
    if index["format"] > FORMAT:
        versions = f"has format {index['format']}, and this rewardsmith reads up to {FORMAT}"
        raise InputError("newer-format", f"{dir} {versions}. Upgrade rewardsmith.")
    try:
        cells = TypeAdapter(list[Cell]).validate_python(index.get("cells"))
    except ValidationError:
        raise InputError("corrupt", f"{path} is damaged. {remedy}") from None
    for cell in cells:
        if not _PLAIN_NAME.fullmatch(cell.name) or _links_outside(dir, cell):
            raise InputError("corrupt", f"The cell `{cell.name}` of {path} leads out of {dir}.")
    return cells


def write_cells(dir: Path, cells: Sequence[Cell]) -> None:
    write_json(dir / INDEX, {"format": FORMAT, "cells": [asdict(cell) for cell in cells]})


def cell_folder(dir: Path, cell: Cell) -> Path:
    return dir / "cells" / cell.name


def run_folders(dir: Path) -> list[Path]:
    """Those of all cells that have begun, including any that have left the grid."""
    return sorted(header.parent for header in dir.glob(f"cells/*/{HEADER}"))


def cell_error(dir: Path, cell: Cell) -> str | None:
    """The fault that stopped the sweep's last try at the cell, which may have left no run folder to say it in."""
    path = _error_path(dir, cell)
    return read_text(path, "error").strip() if path.is_file() else None


def record_error(dir: Path, cell: Cell, message: str | None) -> None:
    """None clears it."""
    if message is None:
        _error_path(dir, cell).unlink(missing_ok=True)
    else:
        write_text(_error_path(dir, cell), message + "\n")


def _error_path(dir: Path, cell: Cell) -> Path:
    return dir / "errors" / f"{cell.name}.txt"


def _links_outside(dir: Path, cell: Cell) -> bool:
    paths = (cell_folder(dir, cell), _error_path(dir, cell))
    links = (link for path in paths for link in (path, path.parent) if link.is_symlink())
    return any(not link.resolve().is_relative_to(dir.resolve()) for link in links)


@dataclass(frozen=True)
class CellStatus(Cell):
    """`status` is its run's, or `pending` if it has not begun. The figures are those confirmed on `seeds` seeds.

    Beside guided figures stand those of the `guide` itself, and of `sparse` under it.
    """

    run: str
    status: str
    message: str = ""
    success: float | None = None
    score: float | None = None
    usd: float | None = 0.0
    fail_rate: float | None = None
    seeds: int = 0
    peak: Peak | None = None
    rules: dict[str, float | None] = field(default_factory=dict)
    guide: Result | None = None
    sparse: Result | None = None

    @property
    def guidance(self) -> str:
        """Empty unless it is guided."""
        beside = {"the guide": self.guide, "sparse": self.sparse}
        figures = "; ".join(f"{name} {measures(result)}" for name, result in beside.items() if result)
        return f"guided{f' ({figures})' if figures else ''}" if self.guided else ""


def _beside_guided(run: RunFolder) -> dict[str, Any]:
    guide, sparse = read_guide(run.paths), guided_sparse(run)
    return {"guide": guide.result if guide and guide.learnt_from else None, "sparse": sparse.result if sparse else None}


def read_status(cell: Cell, dir: Path, run: RunFolder | None = None) -> CellStatus:
    """What `sweep` prints of a cell. It is quicker than `read_result`, more so if given the opened `run`."""
    path = cell_folder(dir, cell)
    result = partial(CellStatus, **vars(cell), run=str(path))
    try:
        error = cell_error(dir, cell)
        if run is None and not Layout(path).header.is_file():
            return result(status="failed" if error else "pending", message=error or "")
        run = run or RunFolder(path)
        state, usd = run.state, spent(run.paths.calls)["usd"]
        stored = state.confirmations.get(state.best or "")
        confirmed = from_json(Confirmed, stored) if stored else None
        beside = _beside_guided(run) if cell.guided else {}
    except (RewardsmithError, TypeError, KeyError, AttributeError) as damage:
        message = f"Its folder cannot be read; delete that to redo the cell. {damage}"
        return result(status="failed", message=message, usd=None)
    if state.status in DONE:
        figures = {name: getattr(confirmed, name) for name in (*TITLES, "peak", "rules") if confirmed}
        seeds = len(confirmed.per_seed) if confirmed else 0
        return result(status=state.status, message=state.message, usd=usd, seeds=seeds, **figures, **beside)
    return result(status="failed" if error else run.status(), message=error or state.message, usd=usd)


@dataclass(frozen=True)
class CellResult:
    """`status` is its run's, or else `missing`, `damaged` or `unconfirmed`. `source` is None if it has no result.

    `steps` is the budget of one training, and `search_steps` what the search spent before confirmation. `progress`
    has, after each round, the env steps so far and the best unconfirmed figure so far. `can_fail` says that the
    task has `measure.fail`. Cells of the first release have no `peak`, and their confirmations no `fail_rate`.
    A guided cell has the figures of its `guide`, and of `sparse` under that.
    """

    cell: Cell
    status: str
    message: str = ""
    run: str | None = None
    measure: Measure | None = None
    source: FigureSource | None = None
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
    rules: dict[str, float | None] = field(default_factory=dict)
    variants: dict[str, Variant] = field(default_factory=dict)
    guide: Result | None = None
    sparse: Result | None = None
    beats_sparse: bool | None = None

    def __post_init__(self) -> None:
        figures = (self.success, self.score, self.episodes, self.random_score, self.steps, self.search_steps)
        costs = [cost for cost in astuple(self.spent) if not isinstance(cost, str)] if self.spent else []
        peak = astuple(self.peak) if self.peak else ()
        varied = [
            value for v in self.variants.values() for value in (v.success, v.score, v.fail_rate, *v.rules.values())
        ]
        for figure in (*figures, *costs, *peak, *varied, *self.rules.values(), *itertools.chain(*self.progress)):
            if figure is not None and not (math.isfinite(figure) and abs(figure) < _LARGEST):
                raise ValueError(f"{figure} is not a usable figure")
        for name, rate in (("success", self.success), ("fail", self.fail_rate)):
            if rate is not None and not (0 <= rate <= 1 and self.episodes > 0):
                raise ValueError(f"{rate} of {self.episodes} episodes is not a {name} rate")


def read_result(dir: Path, cell: Cell) -> CellResult:
    """Never raises: a damaged cell must not hide the rest."""
    path = cell_folder(dir, cell)
    try:
        error = cell_error(dir, cell)
        if not Layout(path).header.exists():
            return CellResult(cell, "failed", error) if error else CellResult(cell, "missing", "It has not been run.")
        return _read_run(cell, RunFolder(path), error)
    except _DAMAGE as fault:
        told = isinstance(fault, InputError)
        return CellResult(cell, "damaged", str(fault) if told else f"{path} cannot be read ({fault!r}).")


def _read_run(cell: Cell, folder: RunFolder, error: str | None) -> CellResult:
    run, task = summarise_run(folder), folder.stored_task
    measure: Measure | None = "success" if task.measure.success else "score" if task.measure.score else None
    source, figures = _final_figures(folder, run)
    parts = figures.per_seed if isinstance(figures, Confirmed) else [figures] if figures else []
    status, message = str(run.status), str(run.message or error or "")
    if figures is None or measure is None or getattr(figures, measure) is None:
        source, figures = None, None
        if status in DONE:
            status, message = "unconfirmed", message or "It has no confirmed figure."
        elif error and status == "interrupted":
            status, message = "failed", error
    random, confirmed = run.baselines.get("random"), figures if isinstance(figures, Confirmed) else None
    # The highest score may be that of a candidate which ranks last.
    ranked = folder.candidates() if measure == "score" and task.measure.fail else []
    return CellResult(
        cell,
        status,
        message,
        run.run,
        measure,
        source,
        success=figures.success if figures else None,
        score=figures.score if figures else None,
        episodes=sum(part.episodes for part in parts),
        random_score=random.score if random else None,
        steps=folder.trained_with.budget,
        search_steps=None if cell.baseline else sum(c.env_steps for c in run.candidates) + _trial_steps(folder),
        spent=run.spent,
        progress=_best_by_round(run, measure, ranked) if measure and not cell.baseline else [],
        can_fail=bool(task.measure.fail),
        fail_rate=figures.fail_rate if figures else None,
        seeds=len(confirmed.per_seed) if confirmed else 0,
        peak=confirmed.peak if confirmed else None,
        rules=figures.rules if figures else {},
        variants=confirmed.variants if confirmed else {},
        beats_sparse=confirmed.beats_sparse if confirmed else None,
        **(_beside_guided(folder) if cell.guided else {}),
    )


def _final_figures(folder: RunFolder, run: RunSummary) -> tuple[FigureSource | None, Confirmed | Result | None]:
    """A search that found nothing has a result too. Leaving it out would flatter the arms that often fail."""
    if run.status == "finished" and run.best and run.best.confirmed:
        return "confirmation", run.best.confirmed
    if run.status != "no-signal":
        return None, None
    tried = [c.id for c in Leaderboard(folder).contenders(folder.candidates()) if c.id in folder.state.confirmations]
    if tried:
        return "failed confirmation", from_json(Confirmed, folder.state.confirmations[tried[0]])
    return "random play", run.baselines["random"]


def _trial_steps(folder: RunFolder) -> int:
    """The env steps of tuning and of retrials, which no candidate's own count includes."""
    trials = [*folder.paths.tuning_trials(), *folder.paths.seed_trials("retrials")]
    return sum(read_json(stage / RESULT, parse=dict).get("env_steps", 0) for trial in trials for stage in stages(trial))


def _best_by_round(run: RunSummary, measure: Measure, ranked: Sequence[Candidate]) -> list[tuple[int, float]]:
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
