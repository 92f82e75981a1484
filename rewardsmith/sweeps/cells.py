"""Taking one cell as far as it will go, and reading where it stands."""

import tempfile
import traceback
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..core.errors import RewardsmithError
from ..llm.ledger import spent
from ..runs.folder import RunFolder
from ..runs.summary import Confirmed, Peak
from ..search.bench import Shared, work_on
from ..search.loop import search
from ..search.progress import Listener
from ..search.single import train_one
from .earlier import stamp
from .folder import Cell, cell_error, cell_folder, record_error
from .plan import Planned


@dataclass(frozen=True)
class CellResult(Cell):
    """`status` is its run's, or `pending` if it has not begun. The figures are those confirmed on `seeds` seeds."""

    run: str
    status: str
    message: str = ""
    success: float | None = None
    score: float | None = None
    usd: float | None = 0.0
    fail_rate: float | None = None
    seeds: int = 0
    peak: Peak | None = None


def work_on_cell(each: Planned, dir: Path, stale: bool, shared: Shared, listener: Listener) -> Exception | None:
    """Returns the fault that stopped the cell, which is also recorded in the sweep's folder.

    A full disk is raised, as every later cell would meet it too.
    """
    try:
        record_error(dir, each.cell, None)
        run = _folder(each, dir, stale)
        with run.locked():
            _work(run, each, shared, listener)
    except CancelledError:
        return None
    except Exception as error:
        code = error.code if isinstance(error, RewardsmithError) else None
        if code == "disk-full":
            raise
        if code != "run-busy":
            record_error(dir, each.cell, _explained(error))
        return error
    return None


def result_of(cell: Cell, dir: Path, run: RunFolder | None = None) -> CellResult:
    path = cell_folder(dir, cell)
    result = partial(CellResult, **vars(cell), run=str(path))
    try:
        error = cell_error(dir, cell)
        if run is None and not (path / "run.json").is_file():
            return result(status="failed" if error else "pending", message=error or "")
        run = run or RunFolder(path)
        state, usd = run.state, spent(path / "calls")["usd"]
        figures = _figures(state.confirmations.get(state.best or ""))
    except (RewardsmithError, TypeError, KeyError, AttributeError) as damage:
        return result(
            status="failed", message=f"Its folder cannot be read; delete that to redo the cell. {damage}", usd=None
        )
    if state.status in ("finished", "no-signal"):
        return result(status=state.status, message=state.message, usd=usd, **figures)
    status = "interrupted" if state.status == "running" and not run.is_held() else state.status
    return result(status="failed" if error else status, message=error or state.message, usd=usd)


def _figures(stored: dict[str, Any] | None) -> dict[str, Any]:
    if not stored:
        return {}
    confirmed = Confirmed.from_dict(stored)
    figures = {name: getattr(confirmed, name) for name in ("success", "fail_rate", "score", "peak")}
    return figures | {"seeds": len(confirmed.per_seed)}


def _folder(each: Planned, dir: Path, stale: bool) -> RunFolder:
    path, source = cell_folder(dir, each.cell), each.source
    if stale:
        # Moved aside first, since a folder that is half deleted would be neither a run nor free for one.
        with tempfile.TemporaryDirectory(prefix=".stale-", dir=dir) as aside:
            path.rename(Path(aside, path.name))
    if (path / "run.json").exists():
        return RunFolder(path)
    order = {"reward": each.cell.baseline, "seeds": each.task.search.confirm_seeds}
    header = {**source.header, **stamp(each), **({"train": order} if each.cell.baseline else {})}
    return RunFolder.create(path, each.task, source.home, **header)


def _work(run: RunFolder, each: Planned, shared: Shared, listener: Listener) -> None:
    # The planned task is the stored one, but on the original files: cells that share those can share a worker.
    task, stored = each.task, run.stored_task
    tables = {name: getattr(task, name) for name in ("search", "llm", "sandbox")}
    if any(getattr(stored, name) != table for name, table in tables.items()):
        run.save_settings(**tables)
    if each.warnings:
        run.save_state(warnings=list(dict.fromkeys([*run.state.warnings, *each.warnings])))
    if each.cell.baseline:
        seeds = [task.search.seed + index for index in range(task.search.confirm_seeds)]
        work_on(run, task, listener, partial(train_one, reward=each.cell.baseline, seeds=seeds), shared)
    else:
        work_on(run, task, listener, partial(search, approved=False, person=None), shared)


def _explained(error: Exception) -> str:
    if isinstance(error, RewardsmithError):
        return error.message
    if isinstance(error, OSError):
        return f"Cannot use the file or folder {error.filename or ''}: {error.strerror or error}."
    return f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"
