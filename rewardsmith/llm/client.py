"""Buying a reply from a model server: reserve, send, price, store."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from ..errors import Paused
from ..task.settings import LlmSettings
from .cost import Budget, Commons, Gate, Prices, Reservation, charged
from .model import PICTURE_TOKENS, Message, Reply, Request
from .provider import Completion, Endpoint, Provider, bad_network_settings, find_endpoint
from .store import Store

# English runs at four or five characters a token, and code at fewer.
MOST_CHARACTERS_A_TOKEN = 7
SHORTEST_JUDGED_PROMPT = 500
FRAMING_TOKENS_A_MESSAGE = 32


class Served:
    """A model behind an API. Several threads call `answer` at once."""

    def __init__(
        self, model: str, store: Store, settings: LlmSettings, max_usd: float | None, commons: Commons | None = None
    ) -> None:
        self._model = model
        self._store = store
        self._settings = settings
        self._endpoint = find_endpoint(model)
        self._prices = Prices(self._endpoint, settings)
        self._budgets = [] if max_usd is None else [Budget(max_usd, charged(store.folder))]
        self._budgets += [commons.budget] if commons and commons.budget else []
        self._gate = commons.gates[self._endpoint.provider] if commons else None
        self._provider: Provider | None = None
        self._connecting = threading.Lock()
        self._stopped = threading.Event()

    def answer(self, request: Request) -> None:
        """Store the reply to `request`."""
        if self._budgets:
            self._prices.require()
        with self._gate.places if self._gate else nullcontext():
            self._buy_within_budgets(request)

    def stop(self) -> None:
        """Send nothing more, not even the calls that are waiting for the budget."""
        self._stopped.set()

    def close(self) -> None:
        if self._provider is not None:
            self._provider.close()

    def _buy_within_budgets(self, request: Request) -> None:
        held: list[Reservation] = []
        max_tokens, paid = self._settings.max_output_tokens, 0.0
        try:
            for budget in self._budgets:
                held.append(budget.reserve(lambda tokens: self._worst_case(request, tokens) or 0.0, max_tokens))
                max_tokens = held[-1].max_tokens
            reply = self._buy(request, max_tokens)
            paid = held[-1].usd if held and reply.usd is None else reply.usd or 0.0
        finally:
            for budget, reservation in zip(self._budgets, held, strict=False):
                budget.settle(reservation, paid)

    def _buy(self, request: Request, max_tokens: int) -> Reply:
        provider = self._connect()
        if self._stopped.is_set():
            raise not_sent()
        self._store.save_prompt(request)
        # Asked first, as it loads the price table: a kill between a reply's arrival and its storing loses the reply.
        at_most = self._worst_case(request, max_tokens)
        with self._store.room_for(request.key, max_tokens):
            completion = provider.complete(request.messages, max_tokens)
            reply = Reply(
                text=self._endpoint.mask(completion.text),
                complete=not completion.flaw,
                input_tokens=completion.usage.input,
                output_tokens=completion.usage.output,
                usd=self._prices.cost(completion.usage),
                warnings=self._warnings(request, completion, max_tokens),
            )
            notes = {"usd_at_most": at_most} if reply.usd is None else {}
            self._store.save_reply(request.key, self._model, reply, **notes)
        return reply

    def _connect(self) -> Provider:
        with self._connecting:
            if self._provider is None:
                self._provider = _provider(self._endpoint, self._settings, self._gate)
            return self._provider

    def _worst_case(self, request: Request, max_tokens: int) -> float | None:
        """No tokeniser makes more than one token of a byte, so bytes bound the prompt for any model."""
        sizes = (len(message.text.encode(errors="replace")) + FRAMING_TOKENS_A_MESSAGE for message in request.messages)
        pictures = sum(len(message.images) for message in request.messages)
        return self._prices.at_most(sum(sizes) + pictures * PICTURE_TOKENS, max_tokens)

    def _warnings(self, request: Request, completion: Completion, max_tokens: int) -> tuple[str, ...]:
        warnings = [*completion.warnings, _context_warning(request.messages, completion.usage.input)]
        if completion.flaw:
            warnings.append(f"The reply is not whole: {completion.flaw}.")
            if max_tokens < self._settings.max_output_tokens:
                warnings.append(f"To stay within --max-usd, its output limit was lowered to {max_tokens:,} tokens.")
        return tuple(filter(None, warnings))


def not_sent() -> Paused:
    return Paused("not-sent", "The run stopped before this model call was sent. Resume it.", status="interrupted")


def _provider(endpoint: Endpoint, settings: LlmSettings, gate: Gate | None) -> Provider:
    # Each SDK takes about a second to import.
    client: Callable[..., Provider]
    if endpoint.provider == "anthropic":
        from .anthropic_messages import AnthropicMessages as client
    else:
        from .openai_chat import OpenAIChat as client
    try:
        return client(endpoint, settings, gate)
    except Exception as error:
        raise bad_network_settings(endpoint, error) from None


def _context_warning(messages: Sequence[Message], tokens: int | None) -> str:
    """Local servers drop the part of a prompt that does not fit, and only their count shows it."""
    characters = sum(len(" ".join(message.text.split())) for message in messages)
    if tokens is None or characters < SHORTEST_JUDGED_PROMPT or characters <= tokens * MOST_CHARACTERS_A_TOKEN:
        return ""
    return (
        f"The server counted {tokens:,} prompt tokens, but about {characters // 4:,} were sent, so the context was "
        "probably cut. Raise the server's context length (OLLAMA_CONTEXT_LENGTH for Ollama)."
    )
