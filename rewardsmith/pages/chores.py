"""Slow work that the review page asks for, done off the request's thread."""

import logging
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from ..core.errors import RewardsmithError


@dataclass(frozen=True)
class Chore:
    """`problem` says why it stopped short, if it did."""

    busy: bool = False
    problem: str = ""


class Chores:
    """Does one chore at a time, the latest first, since that is the one that the person is waiting for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._states: dict[Hashable, Chore] = {}
        self._queue: list[tuple[Hashable, Callable[[], object]]] = []
        self._thread: threading.Thread | None = None

    def state(self, key: Hashable) -> Chore | None:
        """None if it was never asked for."""
        return self._states.get(key)

    def start(self, key: Hashable, work: Callable[[], object]) -> None:
        """Nothing happens if the same chore is under way."""
        with self._lock:
            if self._states.get(key, Chore()).busy:
                return
            self._states[key] = Chore(busy=True)
            self._queue.append((key, work))
            if self._thread is None:
                # A daemon, so that quitting does not wait for a model. Workers end when their parent does.
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()

    def close(self) -> None:
        """Drop those that have not begun."""
        with self._lock:
            self._queue.clear()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._thread = None
                    return
                key, work = self._queue.pop()
            self._states[key] = Chore(problem=_problem_of(work))


def _problem_of(work: Callable[[], object]) -> str:
    try:
        work()
    except RewardsmithError as error:
        return error.message
    except Exception as error:
        logging.getLogger(__name__).exception("This is a bug in rewardsmith.")
        return f"{type(error).__name__}: {error}"
    return ""
