"""A spending limit that holds for calls made side by side."""

import threading
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from ..core.errors import Paused

# With fewer output tokens than this, a reply would most likely be cut off and wasted.
USEFUL_TOKENS = 1_000


@dataclass(frozen=True)
class Reservation:
    """Money set aside for one call, and the output limit that keeps the call within it."""

    usd: float
    max_tokens: int


class Budget:
    """Each call sets aside its worst case before it is sent, and settles up afterwards."""

    def __init__(self, limit: float, spent: float) -> None:
        self._limit = limit
        self._spent = spent
        self._open: list[Reservation] = []
        self._settled = threading.Condition()

    def reserve(self, worst_case: Callable[[int], float], max_tokens: int) -> Reservation:
        """`worst_case` gives a call's highest cost for an output limit."""
        full = worst_case(max_tokens)
        with self._settled:
            # Calls in flight mostly cost far less than they set aside, so wait for them before giving anything up.
            self._settled.wait_for(lambda: not self._open or full <= self._free())
            if full > self._free():
                max_tokens = self._affordable(worst_case, max_tokens)
            reservation = Reservation(worst_case(max_tokens), max_tokens)
            self._open.append(reservation)
            return reservation

    def settle(self, reservation: Reservation, usd: float) -> None:
        with self._settled:
            self._open.remove(reservation)
            self._spent += usd
            self._settled.notify_all()

    def _free(self) -> float:
        return max(0.0, self._limit - self._spent - sum(reservation.usd for reservation in self._open))

    def _affordable(self, worst_case: Callable[[int], float], max_tokens: int) -> int:
        tokens = bisect_right(range(1, max_tokens + 1), self._free(), key=worst_case)
        useful = min(USEFUL_TOKENS, max_tokens)
        if tokens < useful:
            raise Paused(
                "over-budget",
                f"The next model call could cost ${worst_case(useful):.3g} or more, and ${self._spent:.3g} of the "
                f"${self._limit:g} limit is spent. Resume with a higher --max-usd.",
                status="over-budget",
            )
        return tokens
