"""Trying a model call again after an outage, and waiting out a server's limit on rate."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from ..errors import Paused
from .server_faults import Outage

T = TypeVar("T")

# The first waits, in seconds, where the server names none. They double, so four outlast a quota for a minute.
OUTAGE_WAIT, RATE_LIMIT_WAIT, LONGEST_OWN_WAIT = 0.5, 5.0, 60.0
# A server that asks for longer pauses the run.
LONGEST_WAIT = 3600.0
ANNOUNCED_WAIT = 10.0


def not_sent() -> Paused:
    return Paused("not-sent", "The run stopped before this model call was sent. Resume it.", status="interrupted")


class RateLimiter:
    """Lets `parallel` calls be in flight. When the server turns one away for its rate, all of them wait."""

    def __init__(self, parallel: int) -> None:
        self.slots = threading.Semaphore(parallel)
        self._paused_until = 0.0
        self._answered = 0

    def retry(self, send: Callable[[], T], retries: int, stopped: threading.Event, say: Callable[[str], None]) -> T:
        """What `send` gives, after up to `retries` outages. While other calls get through, a rate limit is none."""
        failures, not_before, answered = 0, 0.0, self._answered
        while True:
            while (left := max(not_before, self._paused_until) - time.monotonic()) > 0 and not stopped.wait(left):
                pass
            if stopped.is_set():
                raise not_sent()
            try:
                result = send()
            except Outage as outage:
                failures = 0 if outage.rate_limited and answered != self._answered else failures
                answered, wait = self._answered, _wait(outage, failures)
                if wait > LONGEST_WAIT:
                    raise
                not_before, is_news = time.monotonic() + wait, time.monotonic() >= self._paused_until
                if outage.rate_limited:
                    self._paused_until = max(self._paused_until, not_before)
                if (failures := failures + 1) > retries:
                    raise
                if is_news and wait >= ANNOUNCED_WAIT:
                    say(f"The model's server is busy or has reached its rate limit. Waiting {wait:.0f} s")
            else:
                self._answered += 1
                return result


def _wait(outage: Outage, failures: int) -> float:
    first = RATE_LIMIT_WAIT if outage.rate_limited else OUTAGE_WAIT
    return min(first * 2 ** min(failures, 8), LONGEST_OWN_WAIT) if outage.wait is None else outage.wait
