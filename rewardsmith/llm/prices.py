"""What a call costs: the task's own prices, else the offline table of genai-prices."""

from contextlib import suppress
from dataclasses import dataclass

from ..core.errors import InputError
from ..core.task import LlmSettings
from .endpoint import Endpoint
from .provider import Usage


@dataclass(frozen=True)
class Prices:
    """The prices of one model, in US dollars."""

    endpoint: Endpoint
    settings: LlmSettings

    def cost(self, usage: Usage) -> float | None:
        """None if the price or a count is unknown."""
        if self.endpoint.provider == "ollama" or self.settings.input_price == self.settings.output_price == 0:
            return 0.0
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
