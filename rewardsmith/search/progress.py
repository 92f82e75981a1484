"""How the work tells its caller what is going on."""

import threading
from typing import Protocol


class Listener(Protocol):
    """Either method may be called from any thread."""

    def say(self, message: str) -> None:
        """One line of news."""

    def progress(self, doing: str, done: float, total: float) -> None:
        """`done` of about `total` env steps of training."""


class Silent:
    def say(self, message: str) -> None:
        pass

    def progress(self, doing: str, done: float, total: float) -> None:
        pass


class ProgressTracker:
    """Adds up the steps of all trainings, against what is still planned."""

    def __init__(self, listener: Listener) -> None:
        self.say = listener.say
        self._listener = listener
        self._lock = threading.Lock()
        self._steps: dict[str, float] = {}
        self._doing, self._done, self._total = "", 0.0, 0.0

    def plan(self, doing: str, steps_left: float) -> None:
        with self._lock:
            self._doing, self._total = doing, self._done + steps_left
        self.reached("", 0)

    def reached(self, training: str, steps: float) -> None:
        with self._lock:
            gain = max(steps - self._steps.get(training, 0.0), 0.0)
            self._steps[training] = self._steps.get(training, 0.0) + gain
            self._done += gain
            self._listener.progress(self._doing, self._done, max(self._total, self._done))
