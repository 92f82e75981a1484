"""A queue of jobs served by warm, confined worker processes."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..core.errors import InputError
from ..core.task import SandboxSettings
from . import wire
from .cores import usable_cores
from .job import Job, JobFailed
from .process import Worker
from .scratch import Scratch
from .store import store, stored, writing_to

__all__ = ["Pool", "usable_cores"]

Result = dict[str, Any]


class Pool:
    """Runs jobs in up to `size` processes, by default one for each usable core.

    Workers keep their files under `scratch`, and can import from the folders `paths`. A relative
    entry of `sandbox.writes` starts from the first of those. Each worker has a thread here, which
    also runs the callbacks of its jobs: they may submit jobs, but must not wait for one.
    """

    def __init__(self, size: int | None, sandbox: SandboxSettings, scratch: Path, paths: Sequence[str] = ()) -> None:
        if size is not None and size < 1:
            raise InputError("workers", f"The number of workers must be at least 1, not {size}.")
        self.size = size or usable_cores()
        self._paths = [str(Path(path).absolute()) for path in paths]
        home = Path(self._paths[0]) if paths else Path.cwd()
        self._sandbox = replace(sandbox, writes=[str(home / Path(path).expanduser()) for path in sandbox.writes])
        self._scratch = scratch.absolute()
        self._folder: Scratch | None = None
        # This guards everything below.
        self._changed = threading.Condition()
        self._urgent: deque[tuple[Job, Future[Result]]] = deque()
        self._ordinary: deque[tuple[Job, Future[Result]]] = deque()
        self._threads: list[threading.Thread] = []
        self._workers: dict[int, Worker] = {}
        self._modules: list[str] = []
        self._busy = 0
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, job: Job) -> Future[Result]:
        """Queue a job, unless its result is already stored. A closed pool gives a cancelled future."""
        wire.encode(job.args)  # Arguments that are not JSON are the caller's bug, so raise here.
        future: Future[Result] = Future()
        try:
            result = stored(job.into)
        except InputError as error:
            future.set_exception(error)
            return future
        if result is not None:
            future.set_result(result)
            return future
        with self._changed:
            if self._closed:
                _cancel(future)
            else:
                (self._urgent if job.urgent else self._ordinary).append((job, future))
                self._grow(self._busy + len(self._urgent) + len(self._ordinary))
        return future

    def warm(self, module: str) -> None:
        """Start every worker now, and have each import `module` when it has nothing else to do."""
        with self._changed:
            if not self._closed:
                self._modules.append(module)
                self._grow(self.size)

    def close(self) -> None:
        """Kill the workers and remove their files. Every unfinished future raises `CancelledError`."""
        with self._changed:
            self._closed = True
            waiting = [*self._urgent, *self._ordinary]
            self._urgent.clear()
            self._ordinary.clear()
            for worker in self._workers.values():
                worker.kill()
            self._changed.notify_all()
        for _, future in waiting:
            _cancel(future)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()
        if self._folder is not None:
            self._folder.remove()

    def _grow(self, wanted: int) -> None:
        for slot in range(len(self._threads), min(wanted, self.size)):
            thread = threading.Thread(target=self._tend, args=(slot,), name=f"worker-{slot}", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._changed.notify_all()

    def _tend(self, slot: int) -> None:
        failed: set[str] = set()
        try:
            while (work := self._next(slot, failed)) is not None:
                if isinstance(work, str):
                    self._warm(slot, work, failed)
                else:
                    self._serve(slot, *work)
        finally:
            self._retire(slot)

    def _next(self, slot: int, failed: set[str]) -> tuple[Job, Future[Result]] | str | None:
        """Wait for a job, or else a module to import. None once the pool is closed."""
        with self._changed:
            while not self._closed:
                if waiting := self._urgent or self._ordinary:
                    self._busy += 1
                    return waiting.popleft()
                worker = self._workers.get(slot)
                done = failed | (worker.imported if worker and worker.alive else set())
                if module := next((module for module in self._modules if module not in done), None):
                    return module
                self._changed.wait()
        return None

    def _warm(self, slot: int, module: str, failed: set[str]) -> None:
        try:
            worker = self._worker(slot)
            if not (self._urgent or self._ordinary):  # A job may have come while the worker started.
                worker.warm(module)
        except (JobFailed, InputError, CancelledError):
            failed.add(module)  # The first job to meet the same fault reports it.

    def _serve(self, slot: int, job: Job, future: Future[Result]) -> None:
        outcome: Result | Exception | None = None
        if future.set_running_or_notify_cancel():
            try:
                outcome = self._run(slot, job)
            except Exception as error:
                outcome = CancelledError() if self._closed else error
        # Free before the future is done, so that a follow-up job does not start a cold worker.
        with self._changed:
            self._busy -= 1
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        elif outcome is not None:
            future.set_result(outcome)

    def _run(self, slot: int, job: Job) -> Result:
        # An equal job may have finished while this one waited.
        if (result := stored(job.into)) is None:
            result, out = self._worker(slot).run(job)
            store(result, out, job.into)
        return result

    def _worker(self, slot: int) -> Worker:
        """The live worker in `slot`, started if need be."""
        worker = self._workers.get(slot)
        if worker is not None and worker.alive:
            return worker
        self._retire(slot)
        with self._changed:
            if self._closed:
                raise CancelledError
            worker = self._workers[slot] = Worker(self._prepare_folders(), self._sandbox, self._paths)
        worker.wait_until_ready()
        return worker

    def _retire(self, slot: int) -> None:
        with self._changed:
            worker = self._workers.pop(slot, None)
        if worker is not None:
            worker.close()

    def _prepare_folders(self) -> Path:
        # A right can only be granted on a path that exists.
        for path in map(Path, self._sandbox.writes):
            with writing_to(path):
                if not path.exists():
                    path.mkdir(parents=True, exist_ok=True)
        if self._folder is None:
            self._folder = Scratch(self._scratch)
        return self._folder.path


def _cancel(future: Future[Result]) -> None:
    future.cancel()
    future.set_running_or_notify_cancel()  # Only this wakes `wait` and `as_completed`.
