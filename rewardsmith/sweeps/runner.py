"""Running cells side by side on one pool, each in a thread that mostly waits."""

import tempfile
import threading
import time
import traceback
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import RewardsmithError
from ..llm.cost import spent
from ..runs.figures import TITLES, figure, seeds
from ..runs.folder import RunFolder
from ..runs.summary import Confirmed, Peak
from ..search.bench import Shared, work_on
from ..search.estimate import search_steps
from ..search.loop import search
from ..search.progress import Listener
from ..search.single import train_one
from .folder import Cell, cell_error, cell_folder, record_error
from .plan import Planned
from .resume import stamp

# A cell leaves workers idle while it waits for replies or for its slowest candidate.
CELLS_A_WORKER = 2
# Each holds a few open files, and the usual limit is 1,024.
MOST_AT_ONCE = 200
STOP_SECONDS = 5.0
# Every later call to the same model would meet these too.
_BARRING = ("not-authorised", "unknown-model", "not-an-api")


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


def planned_steps(each: Planned) -> int:
    task = each.task
    return task.search.confirm_seeds * task.train.steps if each.cell.baseline else search_steps(task)


class Runner:
    def __init__(
        self, todo: Sequence[Planned], stale: Collection[str], dir: Path, shared: Shared, listener: Listener
    ) -> None:
        self._dir, self._stale, self._shared, self._listener = dir, stale, shared, listener
        self._queue = deque(_in_working_order(todo))
        self._count, self._ended = len(todo), 0
        self._lock = threading.Lock()
        self._total, self._done = float(sum(map(planned_steps, todo))), 0.0
        self._warned: set[str] = set()
        self._barred: dict[str | None, str] = {}
        self._fault: BaseException | None = None
        self._stopped = False

    def run(self) -> None:
        count = min(CELLS_A_WORKER * self._shared.workers.size, MOST_AT_ONCE, self._count)
        threads = [threading.Thread(target=self._serve, name="cell", daemon=True) for _ in range(count)]
        try:
            for thread in threads:
                thread.start()
            # Not `join`: in Python 3.11 a thread whose join is interrupted passes for ended.
            while any(thread.is_alive() for thread in threads):
                time.sleep(0.05)
        except BaseException:
            self._stop(threads)
            raise
        if self._fault:
            raise self._fault

    def warn(self, cell: str, warning: str) -> None:
        """Most warnings are about a task or a model, and would come again from each of its cells."""
        with self._lock:
            new = warning not in self._warned
            self._warned.add(warning)
        if new:
            self._listener.say(f"{cell}: {warning}")

    def advance(self, steps: float) -> None:
        with self._lock:
            self._done += steps
            doing = f"{self._ended:,} of {self._count:,} cells"
            self._listener.progress(doing, self._done, max(self._total, self._done))

    def _stop(self, threads: Sequence[threading.Thread]) -> None:
        self._stopped = True
        self._shared.commons.stop()
        self._shared.workers.close()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(0.0, deadline - time.monotonic()))

    def _serve(self) -> None:
        try:
            while each := self._next():
                self._run_cell(each)
        except BaseException as error:
            self._fault = error  # The disk has failed, so no more cells begin.

    def _next(self) -> Planned | None:
        with self._lock:
            return self._queue.popleft() if self._queue and not (self._stopped or self._fault) else None

    def _run_cell(self, each: Planned) -> None:
        cell, heard = each.cell, _CellListener(self, each.cell.name)
        if cell.model in self._barred:
            record_error(self._dir, cell, self._barred[cell.model])
        else:
            fault = work_on_cell(each, self._dir, cell.name in self._stale, self._shared, heard)
            if isinstance(fault, RewardsmithError) and fault.code in _BARRING:
                self._barred[cell.model] = fault.message
        if self._stopped:
            return
        news = _news(result_of(cell, self._dir))
        with self._lock:
            self._ended += 1
            self._total += heard.done - planned_steps(each)
            self._listener.say(f"[{self._ended}/{self._count}] {cell.name} {news}")
        self.advance(0)


class _CellListener:
    """Passes on a cell's warnings and its steps. The rest of its news is in its folder."""

    def __init__(self, runner: Runner, cell: str) -> None:
        self._runner, self._cell = runner, cell
        self.done = 0.0

    def say(self, message: str) -> None:
        if message.startswith("Warning"):
            self._runner.warn(self._cell, message)

    def progress(self, doing: str, done: float, total: float) -> None:
        gain, self.done = done - self.done, done
        self._runner.advance(gain)


def _in_working_order(todo: Sequence[Planned]) -> list[Planned]:
    """Cells that can share a warm worker come together. Among them, every arm gets one repeat before any gets two."""
    profiles: dict[str, int] = {}
    return sorted(
        todo,
        key=lambda each: (
            profiles.setdefault(repr((each.task.folder, each.task.sandbox)), len(profiles)),
            each.cell.repeat,
        ),
    )


def _news(result: CellResult) -> str:
    if result.status == "failed":
        return f"failed: {result.message.partition(chr(10))[0]}"
    known = [name for name in TITLES if getattr(result, name) is not None]
    figures = [f"{TITLES[name]} {figure(getattr(result, name), name)}" for name in known]
    return ", ".join([result.status, *figures]) + (f" on {seeds(result.seeds)}" if figures else "")
