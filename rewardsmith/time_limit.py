"""A limit on CPU time, for work that is cut short in a slow env."""

import math
import time

# An env may do its work in another process, or wait. A busy machine seldom slows a process by this much.
_WALL_TIMES = 4


class TimeLimit:
    """It starts when it is made. With no `seconds`, it never runs out."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._cpu, self._wall = seconds or math.inf, time.process_time(), time.monotonic()

    @property
    def used(self) -> float:
        """The share of it that is gone."""
        return max(time.process_time() - self._cpu, (time.monotonic() - self._wall) / _WALL_TIMES) / self._seconds
