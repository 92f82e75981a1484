"""`sweep` and its dry run."""

import math
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError, working_in
from ..llm.calls import check_model
from ..llm.cost import SharedLimits
from ..runs.layout import Layout
from ..search.context import Shared, templates_of
from ..search.estimate import Totals
from ..search.progress import Listener, Silent
from ..sweeps.cells import DONE, INDEX, CellStatus, read_cells, read_status, run_folders, write_cells
from ..sweeps.plan import PlannedCell, ResolvedTask, expand
from ..sweeps.resuming import Plan, plan_in
from ..sweeps.runner import Runner, Shard, estimate_cells
from ..sweeps.spec import Grid, read_grid
from ..workers.cluster import Cluster, ClusterPool, cluster_at
from ..workers.job import Profile
from ..workers.pool import Pool, Workers
from .changes import origin_of
from .inputs import StrPath, require_optuna, resolve, with_model


@dataclass(frozen=True)
class SweepResult:
    """The cells of the sweep, or of the shard. It is `complete` when each has a result. `counts` are by status."""

    sweep: str
    complete: bool
    counts: dict[str, int]
    usd: float | None
    warnings: list[str]
    cells: list[CellStatus]


@dataclass(frozen=True)
class SweepEstimate(Totals):
    """The figures are for the `to_do` cells that have no result yet."""

    sweep: str
    to_do: int
    warnings: list[str]
    cells: list[CellStatus]


def sweep(
    file: StrPath,
    *,
    out: StrPath | None = None,
    workers: int | None = None,
    max_usd: float | None = None,
    shard: str | None = None,
    ray: str | None = None,
    ray_cpus: float | None = None,
    ray_gpus: float | None = None,
    listener: Listener | None = None,
) -> SweepResult:
    """Run the cells of a sweep file that have no result in `out` yet. A cell that fails does not stop the rest.

    `max_usd` is for all cells together, and counts what was spent in `out` before. `shard` is `I/N`. `ray` is the
    address of a cluster to train on, where each job holds `ray_cpus` and `ray_gpus`.
    """
    listener, part, cluster = listener or Silent(), Shard.parse(shard), cluster_at(ray, ray_cpus, ray_gpus)
    grid, dir, plan = _prepare(file, out, workers, max_usd, listener)
    in_shard = part.of(plan.cells)
    todo = [each for each in in_shard if not plan.is_done(each)]
    _require_models(todo, grid.max_usd)
    with working_in(dir), part.locked(dir):
        write_cells(dir, [each.cell for each in plan.cells])
        listener.say(f"Sweep folder: {dir}\n{len(todo):,} of {len(in_shard):,} cells to do")
        if todo:
            budget = None if grid.max_usd is None else part.budget(grid.max_usd, plan.cells, dir)
            with closing(_open_workers(grid, cluster, todo, dir)) as pool:
                Runner(todo, plan.stale, dir, Shared(pool, SharedLimits(budget, _parallel(todo))), listener).run()
    cells = _statuses(in_shard, plan, dir)
    costs = [cell.usd for cell in cells]
    return SweepResult(
        sweep=str(dir),
        complete=all(cell.status in DONE for cell in cells),
        counts=dict(Counter(cell.status for cell in cells)),
        usd=None if None in costs else round(sum(cost or 0.0 for cost in costs), 10),
        warnings=_warnings(in_shard),
        cells=cells,
    )


def estimate_sweep(
    file: StrPath,
    *,
    out: StrPath | None = None,
    workers: int | None = None,
    max_usd: float | None = None,
    shard: str | None = None,
    ray: str | None = None,
    ray_cpus: float | None = None,
    ray_gpus: float | None = None,
    listener: Listener | None = None,
) -> SweepEstimate:
    """The cells, time and cost of `sweep` with the same arguments. It calls no model and keeps nothing."""
    listener, part, cluster = listener or Silent(), Shard.parse(shard), cluster_at(ray, ray_cpus, ray_gpus)
    grid, dir, plan = _prepare(file, out, workers, max_usd, listener)
    in_shard = part.of(plan.cells)
    todo = [each for each in in_shard if not plan.is_done(each)]
    _require_models([each for each in todo if each.provider == "replay"], None)
    with (
        tempfile.TemporaryDirectory(prefix="rewardsmith-") as scratch,
        closing(_open_workers(grid, cluster, todo or plan.cells, Path(scratch))) as pool,
    ):
        totals = estimate_cells(todo, pool, Path(scratch), listener)
    cells = _statuses(in_shard, plan, dir)
    return SweepEstimate(**vars(totals), sweep=str(dir), to_do=len(todo), warnings=_warnings(in_shard), cells=cells)


def _open_workers(grid: Grid, cluster: Cluster | None, todo: Sequence[PlannedCell], dir: Path) -> Workers:
    local = grid.workers, Profile.of(todo[0].task), Layout(dir).scratch
    return ClusterPool(cluster, *local) if cluster else Pool(*local)


def _prepare(
    file: StrPath, out: StrPath | None, workers: int | None, max_usd: float | None, listener: Listener
) -> tuple[Grid, Path, Plan]:
    """Everything that can be refused without a key or an env is refused here, before anything is written."""
    if workers is not None and workers < 1:
        raise InputError("workers", f"The number of workers must be at least 1, not {workers}.")
    if max_usd is not None and not 0 <= max_usd < math.inf:
        raise InputError("bad-budget", f"--max-usd must be 0 or more, not {max_usd}.")
    grid = read_grid(Path(file))
    grid = replace(grid, workers=workers or grid.workers, max_usd=grid.max_usd if max_usd is None else max_usd)
    dir = (Path("runs", grid.file.stem) if out is None else Path(out)).resolve()
    _require_free(dir)
    planned = expand(grid, _resolve)
    _require_runnable(planned)
    if not grid.models and (models := sorted({each.cell.model for each in planned if each.cell.model})):
        listener.say(f"The file names no `models`. Using {', '.join(models)}.")
    for warning in _warnings(planned):
        listener.say(f"Warning: {warning}")
    return grid, dir, plan_in(dir, planned)


def _resolve(task: str, settings: Mapping[str, Any]) -> ResolvedTask:
    with resolve(task, settings) as resolved:
        return ResolvedTask(resolved.name, resolved.task, resolved.home, origin_of(resolved))


def _require_free(dir: Path) -> None:
    if (dir / INDEX).exists():
        read_cells(dir)
    elif dir.exists() and (not dir.is_dir() or _holds_other_files(dir)):
        raise InputError("not-empty", f"{dir} exists and is not a sweep's folder. Choose another --out.")


def _holds_other_files(dir: Path) -> bool:
    """A sweep that has lost its index still has only its cells' runs and their errors."""
    runs = {path.name for path in run_folders(dir)}
    strays = [path for path in dir.glob("[!.]*") if not (path.name in ("cells", "errors") and path.is_dir())]
    strays += [path for path in dir.glob("cells/*") if path.name not in runs]
    return bool(strays) or any(path.suffix != ".txt" or "--" not in path.stem for path in dir.glob("errors/*"))


def _require_runnable(planned: Sequence[PlannedCell]) -> None:
    searches = [each.task for each in planned if not each.cell.baseline and not each.cell.repeat]
    for task in {task.search.prompts: task for task in searches}.values():
        templates_of(task)
    for task in searches:
        require_optuna(task)
        if task.search.model == "builtin":
            with_model(task, False, Silent())


def _require_models(todo: Sequence[PlannedCell], max_usd: float | None) -> None:
    """Only for the cells that have work left, so that a finished sweep needs no key."""
    uses = {(each.task.search.model, each.task.llm, each.task.search.max_usd): None for each in todo}
    for model, settings, own_limit in uses:
        if model:
            check_model(model, settings, own_limit if max_usd is None else max_usd)


def _parallel(todo: Sequence[PlannedCell]) -> dict[str, int]:
    """The lowest `llm.parallel` among each provider's cells."""
    limits: dict[str, int] = {}
    for each in todo:
        limits[each.provider] = min(each.task.llm.parallel, limits.get(each.provider, each.task.llm.parallel))
    return limits


def _statuses(cells: Sequence[PlannedCell], plan: Plan, dir: Path) -> list[CellStatus]:
    return [read_status(each.cell, dir, plan.runs[each.cell.name] if plan.is_done(each) else None) for each in cells]


def _warnings(cells: Sequence[PlannedCell]) -> list[str]:
    return list(dict.fromkeys(warning for each in cells for warning in each.warnings))
