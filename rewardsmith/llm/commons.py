"""What the model calls of several runs share: one budget, and one gate for each provider."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from .budget import Budget

RATE_LIMITED = (429, 529)
LONGEST_PAUSE = 60.0


class Gate:
    """Lets `parallel` calls be in flight. When the server turns one away for its rate, all of them wait."""

    def __init__(self, parallel: int) -> None:
        self.places = threading.Semaphore(parallel)
        self._lock = threading.Lock()
        self._opens = 0.0
        self._refusals = 0

    @property
    def hooks(self) -> dict[str, list[Callable[..., Any]]]:
        """For the SDK's HTTP client, which alone sees the SDK's own retries."""
        return {"request": [self._wait], "response": [self._note]}

    def _wait(self, _request: object) -> None:
        while (left := self._opens - time.monotonic()) > 0:
            time.sleep(left)

    def _note(self, response: Any) -> None:
        with self._lock:
            if response.status_code not in RATE_LIMITED:
                self._refusals = 0
                return
            now, asked = time.monotonic(), _asked_pause(response.headers)
            # Calls that were sent together are refused together, which is one refusal.
            self._refusals += now >= self._opens
            pause = 0.5 * 2 ** min(self._refusals, 8) if asked is None else asked
            self._opens = max(self._opens, now + min(pause, LONGEST_PAUSE))


class Commons:
    """`parallel` is the most calls in flight, by provider."""

    def __init__(self, budget: Budget | None, parallel: Mapping[str, int]) -> None:
        self.budget = budget
        self.gates = {provider: Gate(count) for provider, count in parallel.items()}
        self._lock = threading.Lock()
        self._members: list[Callable[[], None]] = []
        self._stopped = False

    def join(self, on_stop: Callable[[], None]) -> None:
        with self._lock:
            self._members.append(on_stop)
        if self._stopped:
            on_stop()

    def leave(self, on_stop: Callable[[], None]) -> None:
        with self._lock:
            self._members.remove(on_stop)

    def stop(self) -> None:
        """Ctrl-C reaches only the main thread, so the runs in other threads are told."""
        with self._lock:
            self._stopped = True
            members = list(self._members)
        for on_stop in members:
            on_stop()


def _asked_pause(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            return max(0.0, float(headers[name]) * unit)
        except (KeyError, ValueError):
            continue
    return None
