"""Telling a simulator that takes minutes to start, as it compiles its kernels, from one that hangs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...core.pulse import pulse

MOST_SECONDS = 1800
_TICK_SECONDS = 0.2
_LEAST_LOAD = 0.01


@contextmanager
def at_work() -> Iterator[None]:
    """Give signs of life while this process uses the CPU, for `MOST_SECONDS` at most."""
    over, deadline = threading.Event(), time.monotonic() + MOST_SECONDS

    def watch() -> None:
        used = time.process_time()
        while not over.wait(_TICK_SECONDS) and time.monotonic() < deadline:
            before, used = used, time.process_time()
            if used - before > _LEAST_LOAD * _TICK_SECONDS:
                pulse()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
