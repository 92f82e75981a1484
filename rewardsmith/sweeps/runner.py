"""Running a shard's cells side by side on one pool of workers, or estimating their time, tokens and cost.

Each cell runs in a thread that mostly waits. An estimate comes from one timed probe of each task.
"""

import re
import tempfile
import threading
import traceback
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from ..data.metrics import counted
from ..errors import InputError, RewardsmithError
from ..llm.cost import Budget, charged
from ..llm.endpoint import DEFAULT_URLS
from ..prompts import Templates
from ..rl.config import trainers_of
from ..runs.figures import TITLES, figure
from ..runs.folder import RunFolder
from ..runs.layout import Layout
from ..search import budget
from ..search.context import Shared, run_with_workers, templates_of
from ..search.estimate import Estimate, Totals, estimate_at, measure_pace
from ..search.jobs import open_jobs
from ..search.loop import search
from ..search.pace import Pace
from ..search.progress import Listener
from ..search.train import train_one
from ..workers.pool import Workers
from .cells import CellStatus, cell_folder, read_status, record_error
from .plan import PlannedCell

# A cell leaves workers idle while it waits for replies or for its slowest candidate.
CELLS_PER_WORKER = 2
# Each holds a few open files, and the usual limit is 1,024.
MOST_AT_ONCE = 200
# Every later call to the same model would meet these too.
_MODEL_ERRORS = ("not-authorised", "unknown-model", "not-an-api")
T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    """Every `count`th cell, from the one at `index`."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        """`N/N` is `0/N`, so that an array may count from 0 or from 1."""
        found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", "0/1" if text is None else text.strip())
        if not found or int(found[1]) > int(found[2]) or not int(found[2]):
            raise InputError("bad-flag", f"--shard is `{text}` but should be I/N with I from 0 to N-1, such as 2/8.")
        return cls(int(found[1]) % int(found[2]), int(found[2]))

    def of(self, cells: Sequence[T]) -> Sequence[T]:
        return cells[self.index :: self.count]

    @contextmanager
    def locked(self, dir: Path) -> Iterator[None]:
        """Keep out any process that would take the same cells, and spend the same money."""
        locks = dir / ".locks"
        locks.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(locks / f"{self.index}-of-{self.count}", timeout=1):
                for other in locks.glob("*-of-*"):
                    if not other.name.endswith(f"-of-{self.count}"):
                        # Its other shards are looking too, each for a moment.
                        with FileLock(other, timeout=2):
                            pass
                yield
        except Timeout:
            message = f"Another process is working on these cells of {dir}. Shards that run together need the same N."
            raise InputError("run-busy", message) from None

    def budget(self, max_usd: float, planned: Sequence[PlannedCell], dir: Path) -> Budget:
        """This shard's part of the limit, which goes by its number of cells with a paid model.

        What is left of every part shrinks alike where that is needed to keep the whole within the limit: after
        spending under another N, or on cells that have left the grid.
        """
        spent = {path.name: charged(Layout(path).calls) for path in dir.glob("cells/*/")}
        if self.count == 1:
            return Budget(max_usd, sum(spent.values()))
        shards = [Shard(index, self.count).of(planned) for index in range(min(self.count, len(planned)))]
        paid = [sum(each.provider in DEFAULT_URLS for each in cells) for cells in shards]
        used = [sum(spent.get(each.cell.name, 0.0) for each in cells) for cells in shards]
        left = [max(0.0, max_usd * count / (sum(paid) or 1) - usd) for count, usd in zip(paid, used, strict=True)]
        if self.index >= len(shards):
            return Budget(0.0, 0.0)
        scale = min(1.0, max(0.0, max_usd - sum(spent.values())) / (sum(left) or 1.0))
        return Budget(used[self.index] + left[self.index] * scale, used[self.index])


class Runner:
    """Runs the cells `todo`, of which the `stale` start again. A cell's error is recorded, and stops no other."""

    def __init__(
        self, todo: Sequence[PlannedCell], stale: Collection[str], dir: Path, shared: Shared, listener: Listener
    ) -> None:
        self._todo, self._stale, self._dir, self._shared = todo, stale, dir, shared
        self._progress = _Progress(listener, len(todo), sum(map(planned_steps, todo)))
        self._model_errors: dict[str | None, str] = {}
        self._stopped = False

    def run(self) -> None:
        with ThreadPoolExecutor(min(CELLS_PER_WORKER * self._shared.workers.size, MOST_AT_ONCE), "cell") as threads:
            try:
                cells = [threads.submit(self._run_cell, each) for each in _in_working_order(self._todo)]
                while wait(cells, timeout=1).not_done:
                    pass  # On Windows, Ctrl-C cannot break into a wait.
            except BaseException:
                # Ctrl-C reaches only this thread. These wake the cells that wait for a reply or for a worker.
                self._stopped = True
                self._shared.limits.stop()
                self._shared.workers.close()
                raise
        for cell in cells:
            cell.result()

    def _run_cell(self, each: PlannedCell) -> None:
        if self._stopped:
            return
        listener = _CellListener(self._progress, each.cell.name)
        try:
            self._attempt(each, listener)
        except BaseException:
            self._stopped = True  # The disk has failed, so no more cells begin.
            raise
        if not self._stopped:
            self._progress.end(read_status(each.cell, self._dir), unused_steps=planned_steps(each) - listener.done)

    def _attempt(self, each: PlannedCell, listener: Listener) -> None:
        cell = each.cell
        try:
            record_error(self._dir, cell, known_error := self._model_errors.get(cell.model))
            if not known_error:
                run = open_cell(each, self._dir, cell.name in self._stale)
                with run.locked():
                    _run(run, each, self._shared, listener)
        except CancelledError:
            pass
        except Exception as error:
            code = error.code if isinstance(error, RewardsmithError) else None
            if code == "disk-full":
                raise
            if code in _MODEL_ERRORS:
                self._model_errors[cell.model] = str(error)
            if code != "run-busy":
                record_error(self._dir, cell, _explained(error))


def planned_steps(each: PlannedCell) -> int:
    task = each.task
    if each.cell.baseline:
        return _trainings(each) * budget.as_planned(task).train.budget
    return budget.planned_steps(task, task.search.rounds)


def _trainings(baseline: PlannedCell) -> int:
    task = baseline.task
    return task.search.seed_counts[0] if baseline.cell.baseline == "sparse" else budget.confirming_trainings(task)


def _in_working_order(todo: Sequence[PlannedCell]) -> list[PlannedCell]:
    """Cells that can share a warm worker come together. Among them, every arm gets one repeat before any gets two."""
    profiles: dict[str, int] = {}

    def order(each: PlannedCell) -> tuple[int, int]:
        return profiles.setdefault(repr((each.task.folder, each.task.sandbox)), len(profiles)), each.cell.repeat

    return sorted(todo, key=order)


def open_cell(each: PlannedCell, dir: Path, stale: bool) -> RunFolder:
    """The cell's run folder, made if there is none, or if that is `stale`."""
    path = cell_folder(dir, each.cell)
    if stale:
        # Moved aside first, since a folder that is half deleted would be neither a run nor free for one.
        with tempfile.TemporaryDirectory(prefix=".stale-", dir=dir) as aside:
            path.rename(Path(aside, path.name))
    if Layout(path).header.exists():
        return RunFolder(path)
    order = {"reward": each.cell.baseline, "seeds": each.task.search.seed_counts[0]}
    header = {**each.resolved.origin, **each.header, **({"train": order} if each.cell.baseline else {})}
    return RunFolder.create(path, each.task, each.resolved.home, **header)


def _run(run: RunFolder, each: PlannedCell, shared: Shared, listener: Listener) -> None:
    # The planned task is the stored one, but on the original files: cells that share those can share a worker.
    task, stored = each.task, run.stored_task
    tables = {name: getattr(task, name) for name in ("search", "llm", "sandbox")}
    if any(getattr(stored, name) != table for name, table in tables.items()):
        run.save_settings(**tables)
    if each.warnings:
        run.save_state(warnings=list(dict.fromkeys([*run.state.warnings, *each.warnings])))
    if each.cell.baseline:
        seeds = [task.search.seed + index for index in range(task.search.seed_counts[0])]
        run_with_workers(run, task, listener, partial(train_one, reward=each.cell.baseline, seeds=seeds), shared)
    else:
        run_with_workers(run, task, listener, partial(search, approved=False, person=None), shared)


def _explained(error: Exception) -> str:
    if isinstance(error, RewardsmithError):
        return error.message
    if isinstance(error, OSError):
        return f"Cannot use the file or folder {error.filename or ''}: {error.strerror or error}."
    return f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"


class _Progress:
    """The news of all cells, which come from their threads, as that of one piece of work."""

    def __init__(self, listener: Listener, cells: int, steps: float) -> None:
        self._listener, self._cells, self._steps = listener, cells, steps
        self._ended, self._done = 0, 0.0
        self._warned: set[str] = set()
        self._lock = threading.RLock()

    def warn(self, cell: str, warning: str) -> None:
        """Most warnings are about a task or a model, and would come again from each of its cells."""
        with self._lock:
            if warning not in self._warned:
                self._warned.add(warning)
                self._listener.say(f"{cell}: {warning}")

    def advance(self, steps: float) -> None:
        with self._lock:
            self._done += steps
            doing = f"{self._ended:,} of {self._cells:,} cells"
            self._listener.progress(doing, self._done, max(self._steps, self._done))

    def end(self, cell: CellStatus, unused_steps: float) -> None:
        with self._lock:
            self._ended += 1
            self._steps -= unused_steps
            self._listener.say(f"[{self._ended}/{self._cells}] {cell.name} {_status_line(cell)}")
            self.advance(0)


@dataclass
class _CellListener:
    """Passes on a cell's warnings and its steps. The rest of its news is in its folder."""

    whole: _Progress
    cell: str
    done: float = 0.0

    def say(self, message: str) -> None:
        if message.startswith("Warning"):
            self.whole.warn(self.cell, message)

    def progress(self, doing: str, done: float, total: float) -> None:
        gain, self.done = done - self.done, done
        self.whole.advance(gain)


def _status_line(cell: CellStatus) -> str:
    if cell.status == "failed":
        return f"failed: {cell.message.partition(chr(10))[0]}"
    known = [name for name in TITLES if getattr(cell, name) is not None]
    figures = [f"{TITLES[name]} {figure(getattr(cell, name), name)}" for name in known]
    said = ", ".join([cell.status, *figures]) + (f" on {counted(cell.seeds, 'seed')}" if figures else "")
    return ", ".join(filter(None, [said, cell.guidance]))


def estimate_cells(todo: Sequence[PlannedCell], workers: Workers, scratch: Path, listener: Listener) -> Totals:
    """Cells that have begun count in full."""
    timed: dict[tuple[str, ...], Pace] = {}
    templates: dict[str | None, Templates] = {}
    by_arm: dict[tuple[str, str], Estimate] = {}
    busy = longest = 0.0
    for each in todo:
        cell, task = each.cell, each.task
        # Only another kind of training is timed anew. The cell's other settings are applied to that pace.
        trainers = *trainers_of(task), repr([task.train.kwargs, cell.guided, each.guide])
        if (kind := (cell.task, task.train.algo, task.train.device, task.train.sim, *trainers)) not in timed:
            listener.say(f"Timing {cell.task}")
            timed[kind] = _time(each, workers, scratch / str(len(timed)))
        task = replace(task, horizon=task.horizon or timed[kind].env.task.horizon)
        pace = replace(timed[kind], env=replace(timed[kind].env, task=task))
        seconds = partial(pace.search_seconds, task)
        if cell.baseline:
            seconds = partial((pace.confirming or pace).seeds_seconds, budget.as_planned(task), _trainings(each))
        busy += seconds(1)
        # However many workers there are, the rounds of a search follow one another.
        longest = max(longest, seconds(workers.size))
        if not cell.baseline and (cell.task, cell.arm) not in by_arm:
            if task.search.prompts not in templates:
                templates[task.search.prompts] = templates_of(task)
            by_arm[cell.task, cell.arm] = estimate_at(pace, 1, templates[task.search.prompts])
    searches = [by_arm[each.cell.task, each.cell.arm] for each in todo if not each.cell.baseline]
    costs = [search.usd for search in searches]
    return Totals(
        workers=workers.size,
        wall_seconds=round(sum(pace.start_up for pace in timed.values()) + max(busy / workers.size, longest), 1),
        env_steps=sum(map(planned_steps, todo)),
        llm_calls=sum(search.llm_calls for search in searches),
        input_tokens=sum(search.input_tokens for search in searches),
        output_tokens=sum(search.output_tokens for search in searches),
        usd=None if None in costs else sum(cost or 0.0 for cost in costs),
    )


def _time(each: PlannedCell, workers: Workers, scratch: Path) -> Pace:
    try:
        with open_jobs(each.task, scratch, shared=workers) as jobs:
            return measure_pace(jobs, each.task, each.guide)
    except InputError as error:
        raise InputError(error.code, f"The task {each.cell.task} cannot run. {error}") from None
