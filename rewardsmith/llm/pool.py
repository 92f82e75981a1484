"""Threads for calls in flight.

`ThreadPoolExecutor` joins its threads when the interpreter exits, so Ctrl-C would wait for the slowest
reply. These are daemons.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


def fulfil(future: Future[T], work: Callable[[], T]) -> None:
    """Do `work` now and put its outcome in `future`, unless that was cancelled."""
    if not future.set_running_or_notify_cancel():
        return
    with suppress(InvalidStateError):  # Whoever waited has given up.
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)


class Pool(Generic[T]):
    """Runs work in the order given, at most `size` pieces at a time."""

    def __init__(self, size: int) -> None:
        self._size = max(1, size)
        self._queue: deque[tuple[Future[T], Callable[[], T]]] = deque()
        self._workers = 0
        self._changed = threading.Condition()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._changed:
            self._queue.append((future, work))
            if self._workers < self._size:
                threading.Thread(target=self._work, name="rewardsmith-llm", daemon=True).start()
                self._workers += 1
        return future

    def fail_queued(self, error: Exception) -> None:
        """End all work that has not started with `error`."""
        with self._changed:
            queued, self._queue = self._queue, deque()
        for future, _ in queued:
            if future.set_running_or_notify_cancel():
                future.set_exception(error)

    def wait(self, seconds: float = float("inf")) -> bool:
        """Whether all work ended in time."""
        deadline = time.monotonic() + seconds
        with self._changed:
            while self._workers and time.monotonic() < deadline:
                self._changed.wait(0.1)  # On Windows, Ctrl-C cannot break into a wait.
            return not self._workers

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._workers -= 1
                    self._changed.notify_all()
                    return
                future, work = self._queue.popleft()
            fulfil(future, work)
