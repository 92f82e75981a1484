"""Running a grid of searches from one file."""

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
from ..llm.cost import Commons
from ..search.bench import Shared
from ..search.models import templates_of
from ..search.progress import Listener, Silent
from ..sweeps.estimate import Forecast, forecast
from ..sweeps.folder import INDEX, read_cells, write_cells
from ..sweeps.plan import Planned, Shard, Source, plan
from ..sweeps.resume import RESULTS, Matched, match, with_replies
from ..sweeps.runner import CellResult, Runner, result_of
from ..sweeps.spec import Grid, read_grid
from ..workers.cluster import Cluster, ClusterPool, cluster_at
from ..workers.job import Profile
from ..workers.pool import Pool, Workers
from .inputs import StrPath, require_optuna, resolve, with_model
from .resume import origin_of


@dataclass(frozen=True)
class SweepResult:
    """The cells of the sweep, or of the shard. It is `complete` when each has a result. `counts` are by status."""

    sweep: str
    complete: bool
    counts: dict[str, int]
    usd: float | None
    warnings: list[str]
    cells: list[CellResult]


@dataclass(frozen=True)
class SweepEstimate(Forecast):
    """The figures are for the `to_do` cells that have no result yet."""

    sweep: str
    to_do: int
    warnings: list[str]
    cells: list[CellResult]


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
    grid, dir, matched = _prepare(file, out, workers, max_usd, listener)
    mine = part.of(matched.planned)
    todo = [each for each in mine if not matched.has_result(each)]
    _require_models(todo, grid.max_usd)
    with working_in(dir), part.held(dir):
        write_cells(dir, [each.cell for each in matched.planned])
        listener.say(f"Sweep folder: {dir}\n{len(todo):,} of {len(mine):,} cells to do")
        if todo:
            budget = None if grid.max_usd is None else part.budget(grid.max_usd, matched.planned, dir)
            with closing(_open_workers(grid, cluster, todo, dir / ".scratch")) as pool:
                Runner(todo, matched.stale, dir, Shared(pool, Commons(budget, _parallel(todo))), listener).run()
    cells = _results(mine, matched, dir)
    costs = [cell.usd for cell in cells]
    return SweepResult(
        sweep=str(dir),
        complete=all(cell.status in RESULTS for cell in cells),
        counts=dict(Counter(cell.status for cell in cells)),
        usd=None if None in costs else round(sum(cost or 0.0 for cost in costs), 10),
        warnings=_warnings(mine),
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
    grid, dir, matched = _prepare(file, out, workers, max_usd, listener)
    mine = part.of(matched.planned)
    todo = [each for each in mine if not matched.has_result(each)]
    _require_models([each for each in todo if each.provider == "replay"], None)
    with (
        tempfile.TemporaryDirectory(prefix="rewardsmith-") as scratch,
        closing(_open_workers(grid, cluster, todo or matched.planned, Path(scratch, ".scratch"))) as pool,
    ):
        ahead = forecast(todo, pool, Path(scratch), listener)
    cells = _results(mine, matched, dir)
    return SweepEstimate(**vars(ahead), sweep=str(dir), to_do=len(todo), warnings=_warnings(mine), cells=cells)


def _open_workers(grid: Grid, cluster: Cluster | None, todo: Sequence[Planned], scratch: Path) -> Workers:
    local = grid.workers, Profile.of(todo[0].task), scratch
    return ClusterPool(cluster, *local) if cluster else Pool(*local)


def _prepare(
    file: StrPath, out: StrPath | None, workers: int | None, max_usd: float | None, listener: Listener
) -> tuple[Grid, Path, Matched]:
    """Everything that can be refused without a key or an env is refused here, before anything is written."""
    if workers is not None and workers < 1:
        raise InputError("workers", f"The number of workers must be at least 1, not {workers}.")
    if max_usd is not None and not 0 <= max_usd < math.inf:
        raise InputError("bad-budget", f"--max-usd must be 0 or more, not {max_usd}.")
    grid = read_grid(Path(file))
    grid = replace(grid, workers=workers or grid.workers, max_usd=grid.max_usd if max_usd is None else max_usd)
    dir = (Path("runs", grid.file.stem) if out is None else Path(out)).resolve()
    _require_free(dir)
    planned = with_replies(plan(grid, _source), grid.file.parent)
    _require_workable(planned)
    if not grid.models and (models := sorted({each.cell.model for each in planned if each.cell.model})):
        listener.say(f"The file names no `models`. Using {', '.join(models)}.")
    for warning in _warnings(planned):
        listener.say(f"Warning: {warning}")
    return grid, dir, match(planned, dir)


def _source(task: str, settings: Mapping[str, Any]) -> Source:
    with resolve(task, settings) as resolved:
        return Source(resolved.name, resolved.task, resolved.home, origin_of(resolved))


def _require_free(dir: Path) -> None:
    if (dir / INDEX).exists():
        read_cells(dir)
    elif dir.exists() and (not dir.is_dir() or _holds_other_files(dir)):
        raise InputError("not-empty", f"{dir} exists and is not a sweep's folder. Choose another --out.")


def _holds_other_files(dir: Path) -> bool:
    """A sweep that has lost its index still has only its cells' runs and their errors."""
    runs = {path.parent.name for path in dir.glob("cells/*/run.json")}
    strays = [path for path in dir.glob("[!.]*") if not (path.name in ("cells", "errors") and path.is_dir())]
    strays += [path for path in dir.glob("cells/*") if path.name not in runs]
    return bool(strays) or any(path.suffix != ".txt" or "--" not in path.stem for path in dir.glob("errors/*"))


def _require_workable(planned: Sequence[Planned]) -> None:
    searches = [each.task for each in planned if not each.cell.baseline and not each.cell.repeat]
    for task in {task.search.prompts: task for task in searches}.values():
        templates_of(task)
    for task in searches:
        require_optuna(task)
        if task.search.model == "builtin":
            with_model(task, False, Silent())


def _require_models(todo: Sequence[Planned], max_usd: float | None) -> None:
    """Only for the cells that have work left, so that a finished sweep needs no key."""
    uses = {(each.task.search.model, each.task.llm, each.task.search.max_usd): None for each in todo}
    for model, settings, own_limit in uses:
        if model:
            check_model(model, settings, own_limit if max_usd is None else max_usd)


def _parallel(todo: Sequence[Planned]) -> dict[str, int]:
    """The lowest `llm.parallel` among each provider's cells."""
    limits: dict[str, int] = {}
    for each in todo:
        limits[each.provider] = min(each.task.llm.parallel, limits.get(each.provider, each.task.llm.parallel))
    return limits


def _results(cells: Sequence[Planned], matched: Matched, dir: Path) -> list[CellResult]:
    return [
        result_of(each.cell, dir, matched.runs[each.cell.name] if matched.has_result(each) else None) for each in cells
    ]


def _warnings(cells: Sequence[Planned]) -> list[str]:
    return list(dict.fromkeys(warning for each in cells for warning in each.warnings))
