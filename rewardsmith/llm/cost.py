"""What calls cost, and the budget and limits that calls made side by side share."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError, Paused
from ..task.settings import LlmSettings
from .endpoint import Endpoint
from .provider import Usage
from .retrying import RateLimiter
from .store import Store

# With fewer output tokens than this, a reply would most likely be cut off and wasted.
USEFUL_TOKENS = 1_000


@dataclass(frozen=True)
class Prices:
    """The prices of one model, in US dollars."""

    endpoint: Endpoint
    settings: LlmSettings

    def cost(self, usage: Usage) -> float | None:
        """None if the price or a count is unknown."""
        if self.endpoint.provider == "ollama" or self.settings.input_price == self.settings.output_price == 0:
            return 0.0
        has_counts = usage.input is not None and usage.output is not None
        has_own_price = self.settings.input_price is not None or self.settings.output_price is not None
        if usage.usd is not None and not (has_own_price and has_counts):
            return usage.usd
        if usage.input is None or usage.output is None:
            return None
        paid_in, paid_out = (
            None if price is None else price * tokens / 1e6
            for price, tokens in ((self.settings.input_price, usage.input), (self.settings.output_price, usage.output))
        )
        if paid_in is not None and paid_out is not None:
            return paid_in + paid_out
        if (listed := self._listed(usage)) is None:
            return None
        return (listed[0] if paid_in is None else paid_in) + (listed[1] if paid_out is None else paid_out)

    def at_most(self, input_tokens: int, output_tokens: int) -> float | None:
        """A server may write the prompt to its cache unasked, which can cost more than plain input."""
        costs = [self.cost(Usage(input_tokens, output_tokens, cache_write=written)) for written in (0, input_tokens)]
        return max((cost for cost in costs if cost is not None), default=None)

    def require(self) -> None:
        """A budget cannot be kept without a price."""
        if self.cost(Usage(1, 1)) is None:
            raise InputError(
                "no-price",
                f"--max-usd needs the price of `{self.endpoint.name}`, which is not known. Set `input_price` and "
                "`output_price` (US dollars for a million tokens) in the task's [llm] table, or drop the limit.",
            )

    def _listed(self, usage: Usage) -> tuple[float, float] | None:
        """The table's cost of the input and of the output."""
        import genai_prices

        total = usage.input or 0
        read = min(usage.cache_read, total)
        tokens = genai_prices.Usage(
            input_tokens=total,
            output_tokens=usage.output,
            cache_read_tokens=read,
            cache_write_tokens=min(usage.cache_write, total - read),
        )
        # The address finds other hosts of the same API. An unknown one is taken for a proxy to the provider.
        with suppress(LookupError):
            price = genai_prices.calc_price(tokens, self.endpoint.name, provider_api_url=self.endpoint.address)
            return float(price.input_price), float(price.output_price)
        with suppress(LookupError):
            price = genai_prices.calc_price(tokens, self.endpoint.name, provider_id=self.endpoint.provider)
            return float(price.input_price), float(price.output_price)
        return None


def spent(folder: Path) -> dict[str, Any]:
    """Totals over the calls in `folder`. A total is None if any call's share of it is unknown."""
    records = Store(folder).records()
    totals = {
        name: _total([record.get(name) for record in records]) for name in ("input_tokens", "output_tokens", "usd")
    }
    return {"llm_calls": len(records), **totals}


def charged(folder: Path) -> float:
    """Dollars that count against the budget. A call of unknown cost counts as the most it could have cost."""
    return sum(record.get("usd") or record.get("usd_at_most") or 0.0 for record in Store(folder).records())


def _total(shares: list[Any]) -> float | None:
    return None if None in shares else round(sum(shares), 10)


@dataclass(frozen=True)
class Reservation:
    """Money set aside for one call, and the output limit that keeps the call within it."""

    usd: float
    max_tokens: int


class Budget:
    """Each call sets aside its worst case before it is sent, and is charged its real cost afterwards."""

    def __init__(self, limit: float, spent: float) -> None:
        self._limit = limit
        self._spent = spent
        self._reserved: list[Reservation] = []
        self._released = threading.Condition()

    def reserve(self, worst_case: Callable[[int], float], max_tokens: int) -> Reservation:
        """`worst_case` gives a call's highest cost for an output limit."""
        full = worst_case(max_tokens)
        with self._released:
            # Calls in flight mostly cost far less than they set aside, so wait for them before giving anything up.
            self._released.wait_for(lambda: not self._reserved or full <= self._free())
            if full > self._free():
                max_tokens = self._affordable(worst_case, max_tokens)
            reservation = Reservation(worst_case(max_tokens), max_tokens)
            self._reserved.append(reservation)
            return reservation

    def release(self, reservation: Reservation, usd: float) -> None:
        """Free the reservation of a call that cost `usd`."""
        with self._released:
            self._reserved.remove(reservation)
            self._spent += usd
            self._released.notify_all()

    def _free(self) -> float:
        return max(0.0, self._limit - self._spent - sum(reservation.usd for reservation in self._reserved))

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


class SharedLimits:
    """The budget and rate limits of all the runs of a sweep. `parallel` is the most calls in flight, by provider."""

    def __init__(self, budget: Budget | None, parallel: Mapping[str, int]) -> None:
        self.budget = budget
        self.rate_limiters = {provider: RateLimiter(count) for provider, count in parallel.items()}
        self.stopped: Future[None] = Future()

    def stop(self) -> None:
        """Ctrl-C reaches only the main thread, so the runs in other threads are told."""
        with suppress(InvalidStateError):
            self.stopped.set_result(None)
