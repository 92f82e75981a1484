"""A queue of jobs served by warm, confined worker processes, which several runs can share."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, Self

from ..errors import EnvLoadError, InputError, writing_to
from .job import Job, JobFailed, Profile
from .process import Worker
from .store import Scratch, require_room, store, stored

__all__ = ["Pool", "usable_cores"]

Result = dict[str, Any]
_Queue = deque[tuple[Job, Future[Result]]]
# A run's next job mostly follows its last within a moment, and a new worker takes seconds to import the trainer.
_LINGER_SECONDS = 0.5


def usable_cores() -> int:
    """The cores that the affinity mask and the container's CPU quota leave, and at least one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, cpu_quota())))


def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest quota, in cores, of this process's control groups and their parents. Infinite if none."""
    return min(_quota(folder) for folder in _groups(root, membership))


def _groups(root: Path, membership: Path) -> Iterator[Path]:
    yield root
    for line in _read(membership).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(name.lstrip("/"))
            mount = root / "cpu" if controllers else root
            yield from (mount / part for part in (group, *group.parents))


def _quota(folder: Path) -> float:
    text = _read(folder / "cpu.max") or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
    match text.split():
        case [quota, period] if quota.isdigit() and period.isdigit():
            return int(quota) / int(period)
    return math.inf


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


class Pool:
    """Runs jobs in up to `size` processes, by default one for each usable core.

    Workers keep their files under `scratch`, and run under `profile`. Each worker has a thread here, which
    also runs the callbacks of its jobs: they may submit jobs, but must not wait for one.

    A process serves one profile for life, since its confinement cannot be lifted and it keeps what it has imported.
    So a job with a profile of its own goes to a worker that has it where one is free, and else replaces a worker.
    """

    def __init__(self, size: int | None, profile: Profile, scratch: Path) -> None:
        if size is not None and size < 1:
            raise InputError("workers", f"The number of workers must be at least 1, not {size}.")
        self.size = size or usable_cores()
        self._own = _absolute(profile)
        self._scratch = scratch.absolute()
        self._folder: Scratch | None = None
        # This guards everything below.
        self._changed = threading.Condition()
        self._urgent: _Queue = deque()
        self._ordinary: _Queue = deque()
        self._threads: list[threading.Thread] = []
        self._workers: dict[int, Worker] = {}
        self._profiles: dict[int, Profile] = {}
        self._latest = self._own
        self._free: set[int] = set()
        self._modules: list[str] = []
        self._busy = 0
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, job: Job) -> Future[Result]:
        """Queue a job, unless its result is already stored. A closed pool gives a cancelled future."""
        future: Future[Result] = Future()
        try:
            result = stored(job.into, job.call.digest)
        except InputError as error:
            future.set_exception(error)
            return future
        if result is not None:
            future.set_result(result)
            return future
        profile = _absolute(job.profile) if job.profile else self._own
        with self._changed:
            if self._closed:
                _cancel(future)
            else:
                job, self._latest = replace(job, profile=profile), profile
                (self._urgent if job.urgent else self._ordinary).append((job, future))
                self._grow(self._busy + len(self._urgent) + len(self._ordinary))
        return future

    def warm(self, module: str) -> None:
        """Start every worker now, and have each import `module` when it has nothing else to do."""
        with self._changed:
            if not self._closed:
                self._modules += [] if module in self._modules else [module]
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
        loyal_until = time.monotonic() + (_LINGER_SECONDS if slot in self._workers else 0.0)
        with self._changed:
            while not self._closed:
                lingering = time.monotonic() < loyal_until
                if taken := self._take(slot, lingering):
                    self._busy += 1
                    self._changed.notify_all()  # Others may have been leaving a job to this one.
                    return taken
                worker = self._workers.get(slot)
                done = failed | (worker.imported if worker and worker.alive else set())
                module = next((module for module in self._modules if module not in done), None)
                if module and not (self._urgent or self._ordinary):
                    self._profiles.setdefault(slot, self._latest)
                    self._free.discard(slot)
                    self._changed.notify_all()
                    return module
                self._free.add(slot)
                self._changed.wait(_LINGER_SECONDS / 5 if lingering else None)
        return None

    def _take(self, slot: int, only_own: bool) -> tuple[Job, Future[Result]] | None:
        """The first job of this worker's profile, or else the first that no free worker is fit for."""
        own = self._profiles.get(slot)
        others = [self._profiles.get(other) for other in self._free - {slot}]
        for fits in (lambda profile: profile == own, lambda profile: not only_own and profile not in others):
            for queue in (self._urgent, self._ordinary):
                for at, (job, future) in enumerate(queue):
                    if fits(job.profile):
                        del queue[at]
                        self._free.discard(slot)
                        self._profiles[slot] = job.profile or self._own
                        return job, future
        return None

    def _warm(self, slot: int, module: str, failed: set[str]) -> None:
        try:
            worker = self._worker(slot)
            if not (self._urgent or self._ordinary):  # A job may have come while the worker started.
                worker.warm(module)
        except Exception:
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
        if (result := stored(job.into, job.call.digest)) is None:
            try:
                result, out = self._run_or_retry(slot, job)
            except Exception:
                # A library or an env reports a full disk in its own way, and no candidate must fail for it.
                if self._folder is not None:
                    require_room(self._folder.path)
                raise
            store(result, out, job.into)
        return result

    def _run_in_worker(self, slot: int, job: Job) -> tuple[Result, Path]:
        """Each job imports the user's modules again, and some can be imported only once in a process."""
        worker = self._worker(slot)
        used, worker.used = worker.used, True
        try:
            return worker.run(job)
        except EnvLoadError:
            if not used:
                raise
        self._retire(slot)
        return self._run_in_worker(slot, job)

    def _run_or_retry(self, slot: int, job: Job) -> tuple[Result, Path]:
        """A worker may be killed from outside, so a job that dies is tried once more."""
        try:
            return self._run_in_worker(slot, job)
        except JobFailed as error:
            if error.code != "died":
                raise
        return self._run_in_worker(slot, job)

    def _worker(self, slot: int) -> Worker:
        """The live worker in `slot`, started if need be."""
        worker, profile = self._workers.get(slot), self._profiles[slot]
        if worker is not None and worker.alive and worker.profile == profile:
            return worker
        self._retire(slot)
        with self._changed:
            if self._closed:
                raise CancelledError
            worker = self._workers[slot] = Worker(self._prepare_folders(profile), profile)
        worker.wait_until_ready()
        return worker

    def _retire(self, slot: int) -> None:
        with self._changed:
            worker = self._workers.pop(slot, None)
        if worker is not None:
            worker.close()

    def _prepare_folders(self, profile: Profile) -> Path:
        # A right can only be granted on a path that exists.
        for path in map(Path, profile.sandbox.writes):
            with writing_to(path):
                if not path.exists():
                    path.mkdir(parents=True, exist_ok=True)
        if self._folder is None:
            self._folder = Scratch(self._scratch)
        return self._folder.path


def _absolute(profile: Profile) -> Profile:
    paths = tuple(str(Path(path).absolute()) for path in profile.paths)
    home = Path(paths[0]) if paths else Path.cwd()
    writes = [str(home / Path(path).expanduser()) for path in profile.sandbox.writes]
    return replace(profile, sandbox=replace(profile.sandbox, writes=writes), paths=paths)


def _cancel(future: Future[Result]) -> None:
    future.cancel()
    future.set_running_or_notify_cancel()  # Only this wakes `wait` and `as_completed`.


class Workers(Protocol):
    """Whatever runs jobs."""

    @property
    def size(self) -> int: ...

    def submit(self, job: Job) -> Future[Result]: ...

    def warm(self, module: str) -> None: ...

    def close(self) -> None: ...


class Share:
    """Runs its jobs on `workers` under one profile. Closing it ends these jobs, and leaves the others' alone."""

    def __init__(self, workers: Workers, profile: Profile) -> None:
        self._workers, self._profile = workers, profile
        self._changed = threading.Condition()
        self._open: set[Future[Result]] = set()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def size(self) -> int:
        return self._workers.size

    def submit(self, job: Job) -> Future[Result]:
        if self._closed:
            refused: Future[Result] = Future()
            refused.cancel()
            refused.set_running_or_notify_cancel()
            return refused
        future = self._workers.submit(replace(job, profile=self._profile))
        with self._changed:
            self._open.add(future)
        future.add_done_callback(self._forget)
        if self._closed:
            future.cancel()
        return future

    def warm(self, module: str) -> None:
        self._workers.warm(module)

    def close(self) -> None:
        """Drop the jobs that wait, and see out those that run, so that none writes to a folder that was let go."""
        with self._changed:
            self._closed = True
            unfinished = list(self._open)
        for future in unfinished:
            future.cancel()
        with self._changed:
            self._changed.wait_for(lambda: not self._open)

    def _forget(self, future: Future[Result]) -> None:
        with self._changed:
            self._open.discard(future)
            self._changed.notify_all()
