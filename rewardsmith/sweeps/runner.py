"""Running cells side by side on one pool, each in a thread that mostly waits."""

import threading
import time
from collections import deque
from collections.abc import Collection, Sequence
from pathlib import Path

from ..core.errors import RewardsmithError
from ..pages.figures import TITLES, figure, seeds
from ..search.bench import Shared
from ..search.estimate import search_steps
from ..search.progress import Listener
from .cells import CellResult, result_of, work_on_cell
from .folder import record_error
from .plan import Planned

# A cell leaves workers idle while it waits for replies or for its slowest candidate.
CELLS_A_WORKER = 2
# Each holds a few open files, and the usual limit is 1,024.
MOST_AT_ONCE = 200
STOP_SECONDS = 5.0
# Every later call to the same model would meet these too.
_BARRING = ("not-authorised", "unknown-model", "not-an-api")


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
