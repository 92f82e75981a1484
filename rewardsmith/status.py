"""What a job tells the worker that runs it: a heartbeat while it works, and the episodes that its envs lost."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .errors import InputError

_TICK_SECONDS, _MOST_BUSY_SECONDS = 0.2, 1800
_LEAST_CPU_SHARE = 0.01
# Episodes may be lost up to this share, and this many more, since among a few episodes a rare fault can bunch up.
_MOST_LOST_SHARE, _SLACK = 0.05, 3

# The message of each episode that this process has lost. A worker empties it before each job.
messages: list[str] = []


@dataclass
class _Heartbeats:
    send: Callable[[float | None], None] | None = None
    interval: float = 0.0
    due: float = 0.0
    progress: float | None = None


_heartbeats = _Heartbeats()


def heartbeat(progress: float | None = None) -> None:
    """Say that the job is alive, and if given, how far it has come. It is cheap enough to call at every step."""
    if progress is not None:
        _heartbeats.progress = float(progress)
    if _heartbeats.send and (now := time.monotonic()) >= _heartbeats.due:
        _heartbeats.due = now + _heartbeats.interval
        _heartbeats.send(_heartbeats.progress)


@contextmanager
def heartbeats_to(send: Callable[[float | None], None], interval: float) -> Iterator[None]:
    """Within it, a heartbeat sends the latest progress, at most once in `interval` seconds. Outside, nobody listens."""
    global _heartbeats
    _heartbeats = _Heartbeats(send, interval)
    try:
        yield
    finally:
        _heartbeats = _Heartbeats()


@contextmanager
def heartbeat_while_busy() -> Iterator[None]:
    """Beat for as long as this process uses the CPU, up to a limit: a simulator can take minutes to start."""
    over, deadline = threading.Event(), time.monotonic() + _MOST_BUSY_SECONDS

    def watch() -> None:
        used = time.process_time()
        while not over.wait(_TICK_SECONDS) and time.monotonic() < deadline:
            before, used = used, time.process_time()
            if used - before > _LEAST_CPU_SHARE * _TICK_SECONDS:
                heartbeat()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


class LostEpisodes:
    """Raises once too many of the episodes that some envs have `started` end in an exception."""

    def __init__(self) -> None:
        self.started = 0
        self._lost: set[Hashable] = set()

    def note(self, message: str, seed: int | None) -> None:
        """An episode that is played again from the same seed, and breaks again, counts against the limit once."""
        messages.append(message)
        self._lost.add(object() if seed is None else seed)
        if len(self._lost) > _SLACK + _MOST_LOST_SHARE * self.started:
            count = f"{len(self._lost)} of {self.started} episodes ended in an exception"
            raise InputError("env-error", f"{message}\n{count}, and the limit is {_MOST_LOST_SHARE:.0%}.")
