"""One run's use of workers that serve several runs."""

import threading
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Protocol, Self

from .job import Job, Profile

Result = dict[str, Any]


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
