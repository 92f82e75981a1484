"""A queue of jobs served by warm, confined worker processes, which several runs can share.

A job's files are made in the pool's scratch folder, and moved from it so that a result is either whole or absent.
"""

import threading
import time
from abc import ABC, abstractmethod
from bisect import insort
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..errors import EnvLoadError, InputError, writing_to
from .cores import usable_cores
from .gpus import cuda_gpus, gpus_for
from .job import Job, JobFailed, Profile
from .process import Worker
from .results import Scratch, require_room, store, stored

Result = dict[str, Any]
# A run's next job mostly follows its last within a moment, and a new worker takes seconds to import the trainer.
_LINGER_SECONDS = 0.5


class Workers(ABC):
    """Whatever runs jobs, `size` of them at once."""

    size: int

    @abstractmethod
    def submit(self, job: Job) -> Future[Result]:
        """Queue a job, unless its result is already stored. After `close`, the future is a cancelled one."""

    @abstractmethod
    def gpu_count(self, device: str) -> int:
        """How many jobs that train on `device` run at once, each on a GPU. It is 0 for the CPU."""

    @abstractmethod
    def warm(self, module: str) -> None:
        """Start every worker now, and have each import `module` when it has nothing else to do."""

    @abstractmethod
    def close(self) -> None:
        """End the jobs, whose futures then raise `CancelledError`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def future_for(job: Job) -> Future[Result]:
    """A new future, which is done already if the job's result is stored."""
    future: Future[Result] = Future()
    try:
        if (result := stored(job.into, job.call.digest)) is not None:
            future.set_result(result)
    except InputError as error:
        future.set_exception(error)
    return future


def fail(future: Future[Result], error: Exception | None = None) -> None:
    """End a future that has not started with `error`, or else cancel it."""
    if error is None:
        future.cancel()
    if future.set_running_or_notify_cancel():  # Only this call wakes `wait` and `as_completed` for a cancelled one.
        future.set_exception(error)


@dataclass(eq=False)
class _Slot:
    """The place of one worker. `profile` is that of its latest job. One with a `gpu` takes all the jobs for that."""

    gpu: str | None = None
    profile: Profile | None = None
    worker: Worker | None = None
    idle: bool = False
    failed_imports: set[str] = field(default_factory=set)

    def takes(self, job: Job) -> bool:
        return self.gpu in gpus if (gpus := _gpus_of(job)) else self.gpu is None


class Pool(Workers):
    """Runs jobs in up to `size` processes, by default one for each usable core, and in one more for each GPU.

    A process holds its share of a GPU's memory for life, so only the GPU's own worker ever uses it.

    Workers keep their files under `scratch`, and run under `profile`. Each worker has a thread here, which
    also runs the callbacks of its jobs: they may submit jobs, but must not wait for one.

    A process serves one profile for life, since its confinement cannot be lifted and it keeps what it has imported.
    So a job with a profile of its own goes to a worker that has it where one is idle, and else replaces a worker.
    """

    def __init__(self, size: int | None, profile: Profile, scratch: Path) -> None:
        if size is not None and size < 1:
            raise InputError("workers", f"The number of workers must be at least 1, not {size}.")
        self.size = size or usable_cores()
        self._profile = _absolute(profile)
        self._scratch = scratch.absolute()
        # This guards everything below. Ctrl-C in a condition's own `with`, which is Python code, would leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._folder: Scratch | None = None
        self._queue: list[tuple[Job, Future[Result]]] = []
        self._threads: dict[_Slot, threading.Thread] = {}
        self._latest_profile = self._profile
        self._modules: list[str] = []
        self._busy = 0
        self._closed = False

    def submit(self, job: Job) -> Future[Result]:
        if (future := future_for(job)).done():
            return future
        profile = _absolute(job.profile) if job.profile else self._profile
        job = replace(job, profile=profile)
        if job.call.placement == "sim" and profile.device.startswith("cuda") and not cuda_gpus():
            job = replace(job, call=replace(job.call.on_cpu(), placement="driver"))
        gpus = _gpus_of(job)
        with self._lock:
            if self._closed:
                fail(future)
                return future
            self._latest_profile = profile
            insort(self._queue, (job, future), key=lambda entry: not entry[0].urgent)
            for gpu in sorted(set(gpus) - {slot.gpu for slot in self._threads}, key=str):
                self._add(_Slot(gpu))
            self._grow(self._busy + sum(not _gpus_of(waiting) for waiting, _ in self._queue))
        return future

    def gpu_count(self, device: str) -> int:
        return len(gpus_for(device))

    def warm(self, module: str) -> None:
        with self._lock:
            if not self._closed:
                self._modules.append(module)
                self._grow(self.size)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            waiting, self._queue = self._queue, []
            for slot in self._threads:
                if slot.worker:
                    slot.worker.kill()
            self._changed.notify_all()
        for _, future in waiting:
            fail(future)
        for thread in self._threads.values():
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()
        if self._folder is not None:
            self._folder.remove()

    def _grow(self, wanted: int) -> None:
        for _ in range(min(wanted, self.size) - sum(not slot.gpu for slot in self._threads)):
            self._add(_Slot())
        self._changed.notify_all()

    def _add(self, slot: _Slot) -> None:
        self._threads[slot] = threading.Thread(target=self._work, args=(slot,), name="worker", daemon=True)
        self._threads[slot].start()

    def _work(self, slot: _Slot) -> None:
        try:
            while (work := self._next(slot)) is not None:
                if isinstance(work, str):
                    self._import(slot, work)
                else:
                    self._complete(slot, *work)
        finally:
            self._retire(slot)

    def _next(self, slot: _Slot) -> tuple[Job, Future[Result]] | str | None:
        """Wait for a job, or else a module to import. None once the pool is closed."""
        linger_until = time.monotonic() + (_LINGER_SECONDS if slot.worker else 0.0)
        with self._lock:
            while not self._closed:
                lingering = time.monotonic() < linger_until
                if work := self._take_job(slot, lingering) or self._take_import(slot):
                    slot.idle = False
                    self._changed.notify_all()  # Others may have been leaving a job to this one.
                    return work
                slot.idle = True
                self._changed.wait(_LINGER_SECONDS / 5 if lingering else None)
        return None

    def _take_job(self, slot: _Slot, only_own: bool) -> tuple[Job, Future[Result]] | None:
        """The first job of this worker's profile, or else the first whose profile no idle worker has."""
        idle = [other.profile for other in self._threads if other.idle and not (other.gpu or slot.gpu)]
        fitting = [entry for entry in self._queue if slot.takes(entry[0])]
        own = (entry for entry in fitting if entry[0].profile == slot.profile)
        unclaimed = (entry for entry in fitting if not only_own and entry[0].profile not in idle)
        if taken := next(own, None) or next(unclaimed, None):
            self._queue = [entry for entry in self._queue if entry is not taken]
            self._busy += not slot.gpu
            slot.profile = taken[0].profile
        return taken

    def _take_import(self, slot: _Slot) -> str | None:
        done = slot.failed_imports | (slot.worker.imported if slot.worker and slot.worker.alive else set())
        return (
            None if self._queue or slot.gpu else next((module for module in self._modules if module not in done), None)
        )

    def _import(self, slot: _Slot, module: str) -> None:
        try:
            worker = self._worker(slot)
            if not self._queue:  # A job may have come while the worker started.
                worker.warm(module)
        except Exception:
            slot.failed_imports.add(module)  # The first job to meet the same fault reports it.

    def _complete(self, slot: _Slot, job: Job, future: Future[Result]) -> None:
        outcome: Result | Exception | None = None
        if future.set_running_or_notify_cancel():
            try:
                outcome = self._run_and_store(slot, job)
            except Exception as error:
                outcome = CancelledError() if self._closed else error
        # Free before the future is done, so that a follow-up job does not start a cold worker.
        with self._lock:
            self._busy -= not slot.gpu
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        elif outcome is not None:
            future.set_result(outcome)

    def _run_and_store(self, slot: _Slot, job: Job) -> Result:
        # An equal job may have finished while this one waited.
        if (result := stored(job.into, job.call.digest)) is None:
            try:
                result, out = self._run(slot, job)
            except Exception:
                # A library or an env reports a full disk in its own way, and no candidate must fail for it.
                if self._folder is not None:
                    require_room(self._folder.path)
                raise
            store(result, out, job.into)
        return result

    def _run(self, slot: _Slot, job: Job) -> tuple[Result, Path]:
        """The job is tried once more, in a new process, where the process may have been at fault."""
        reused = False
        try:
            worker = self._worker(slot)
            reused = worker.used
            return worker.run(job)
        except EnvLoadError:
            # Each job imports the user's modules again, and some can be imported only once in a process.
            if not reused:
                raise
        except JobFailed as error:
            # A worker may be killed from outside.
            if error.code != "died":
                raise
        self._retire(slot)
        return self._worker(slot).run(job)

    def _worker(self, slot: _Slot) -> Worker:
        """The slot's live worker, started if need be."""
        profile = slot.profile = slot.profile or self._latest_profile
        if slot.worker and slot.worker.alive and slot.worker.profile == profile:
            return slot.worker
        self._retire(slot)
        # A right can only be granted on a path that exists.
        for path in map(Path, profile.sandbox.writes):
            with writing_to(path):
                if not path.exists():
                    path.mkdir(parents=True, exist_ok=True)
        with self._lock:
            if self._closed:
                raise CancelledError
            self._folder = self._folder or Scratch(self._scratch)
            worker = slot.worker = Worker(self._folder.path, profile, slot.gpu)
        worker.wait_until_ready()
        return worker

    def _retire(self, slot: _Slot) -> None:
        with self._lock:
            worker, slot.worker = slot.worker, None
        if worker is not None:
            worker.close()


def _gpus_of(job: Job) -> list[str]:
    """Those whose workers may take it. One that only opens the env takes the first, so that no other need start it."""
    if not job.profile or job.call.placement not in ("gpu", "sim"):
        return []
    return gpus_for(job.profile.device)[: None if job.call.placement == "gpu" else 1]


def _absolute(profile: Profile) -> Profile:
    paths = tuple(str(Path(path).absolute()) for path in profile.paths)
    home = Path(paths[0]) if paths else Path.cwd()
    writes = [str(home / Path(path).expanduser()) for path in profile.sandbox.writes]
    return replace(profile, sandbox=replace(profile.sandbox, writes=writes), paths=paths)


class Share(Workers):
    """Runs its jobs on `workers` under one profile. Closing it ends these jobs, and leaves the others' alone."""

    def __init__(self, workers: Workers, profile: Profile) -> None:
        self._workers, self._profile, self.size = workers, profile, workers.size
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._unfinished: set[Future[Result]] = set()
        self._closed = False

    def submit(self, job: Job) -> Future[Result]:
        if self._closed:
            refused: Future[Result] = Future()
            fail(refused)
            return refused
        future = self._workers.submit(replace(job, profile=self._profile))
        with self._lock:
            self._unfinished.add(future)
        future.add_done_callback(self._forget)
        if self._closed:
            future.cancel()
        return future

    def gpu_count(self, device: str) -> int:
        return self._workers.gpu_count(device)

    def warm(self, module: str) -> None:
        self._workers.warm(module)

    def close(self) -> None:
        """Waits for the jobs that are too far on to cancel, so that none writes to a folder that was let go."""
        with self._lock:
            self._closed = True
            unfinished = list(self._unfinished)
        for future in unfinished:
            future.cancel()
        with self._lock:
            self._changed.wait_for(lambda: not self._unfinished)

    def _forget(self, future: Future[Result]) -> None:
        with self._lock:
            self._unfinished.discard(future)
            self._changed.notify_all()
