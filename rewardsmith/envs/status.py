"""What an env tells the worker that runs it: a heartbeat while it is slow, and the episodes that it lost."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from ..errors import InputError

# A worker adds its own beat. Anywhere else, nobody listens.
listeners: list[Callable[[], None]] = []
MOST_SECONDS = 1800
_TICK_SECONDS = 0.2
_LEAST_LOAD = 0.01
MOST_LOST_SHARE = 0.05
# So many more are allowed, since among a few episodes a rare fault can bunch up.
_SLACK = 3

# The message of each episode that this process has lost. A worker empties it after each job.
messages: list[str] = []


def heartbeat() -> None:
    for listener in listeners:
        listener()


@contextmanager
def at_work() -> Iterator[None]:
    """Give signs of life while this process uses the CPU, for `MOST_SECONDS` at most."""
    over, deadline = threading.Event(), time.monotonic() + MOST_SECONDS

    def watch() -> None:
        used = time.process_time()
        while not over.wait(_TICK_SECONDS) and time.monotonic() < deadline:
            before, used = used, time.process_time()
            if used - before > _LEAST_LOAD * _TICK_SECONDS:
                heartbeat()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


class LostEpisodes:
    """Holds one set of envs to the limit. `started` counts their episodes."""

    def __init__(self) -> None:
        self.started = 0
        self._lost: set[Hashable] = set()

    def note(self, message: str, seed: int | None) -> None:
        """An episode that is played again from the same seed, and breaks again, counts against the limit once."""
        messages.append(message)
        self._lost.add(object() if seed is None else seed)
        if len(self._lost) > _SLACK + MOST_LOST_SHARE * self.started:
            count = f"{len(self._lost)} of {self.started} episodes ended in an exception"
            raise InputError("env-error", f"{message}\n{count}, and the limit is {MOST_LOST_SHARE:.0%}.")
