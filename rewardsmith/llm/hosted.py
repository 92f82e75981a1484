"""Calls to a model's server: how many tokens a reply may have, what is set aside for it, and what is stored."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..errors import InputError
from ..task.settings import LlmSettings
from .cost import Budget, Prices, Reservation, SharedLimits, charged
from .endpoint import Endpoint, find_endpoint
from .provider import CONTEXT_FULL, CUT, FILTERED, PICTURE_TOKENS, Completion, Message, Provider, Reply, Request
from .retrying import RateLimiter
from .server_faults import RAISE_CONTEXT
from .store import Store

# Unless `max_output_tokens` is set, replies get the first limit until one has run out of it.
USUAL_LIMIT, RAISED_LIMIT = 32_000, 64_000
# A reply that stops for its length within this share of the limit was stopped by the context.
CONTEXT_SHARE = 0.9
# English runs at four or five characters a token, and code at fewer. A count that fills a context is doubted sooner.
MOST_CHARACTERS_A_TOKEN, MOST_IN_A_FULL_CONTEXT = 7, 4.5
SHORTEST_JUDGED_PROMPT = 500
FRAMING_TOKENS_A_MESSAGE = 32


class Api:
    """Reserves the budget, sends the request, prices the reply and stores it. Several threads call `answer` at once."""

    def __init__(
        self,
        model: str,
        store: Store,
        settings: LlmSettings,
        max_usd: float | None,
        shared: SharedLimits | None,
        say: Callable[[str], None],
    ) -> None:
        self._model, self._store, self._settings, self._say = model, store, settings, say
        self._endpoint = find_endpoint(model)
        self._prices = Prices(self._endpoint, settings)
        self._budgets = [] if max_usd is None else [Budget(max_usd, charged(store.folder))]
        self._budgets += [shared.budget] if shared and shared.budget else []
        self._limiter = shared.rate_limiters[self._endpoint.provider] if shared else RateLimiter(settings.parallel)
        self._limit = settings.max_output_tokens or USUAL_LIMIT
        self._provider: Provider | None = None
        self._connecting = threading.Lock()
        self._stopped = threading.Event()

    def answer(self, request: Request) -> None:
        """A further attempt is not bought where the one before shows that it would end the same way."""
        if self._budgets:
            self._prices.require()
        before = self._attempt_before(request.key)
        above = before.get("limit", 0) if before.get("flaw") == CUT else 0
        if above and not self._settings.max_output_tokens:
            self._limit = RAISED_LIMIT
        if before.get("flaw") in (CONTEXT_FULL, FILTERED):
            return self._skip(request, before["flaw"])
        try:
            with self._limiter.slots:
                if self._limit <= above or not self._send_within_budgets(request, above):
                    self._skip(request, CUT, limit=above)
        except InputError as error:
            # A repair's prompt is the longest, and a search can do without it.
            if error.code != "context-too-small" or not request.optional:
                raise
            warning = f"A call was left out, as its prompt does not fit in the model's context. {RAISE_CONTEXT}"
            self._skip(request, CONTEXT_FULL, warning)
        return None

    def stop(self) -> None:
        """Send nothing more, not even the calls that are waiting for the budget or the server."""
        self._stopped.set()

    def close(self) -> None:
        if self._provider is not None:
            self._provider.close()

    def _attempt_before(self, key: str) -> dict:
        """Its record, if this model made it. The key of an attempt ends in its number."""
        found = re.fullmatch(r"(.+-a)(\d+)", key)
        earlier = f"{found[1]}{int(found[2]) - 1}" if found else ""
        record = self._store.record(earlier) if earlier and self._store.has(earlier) else {}
        return record if record.get("model") == self._model else {}

    def _skip(self, request: Request, flaw: str, *warnings: str, **notes: int) -> None:
        for warning in warnings:
            self._say(f"Warning: {warning}")
        if request.optional:
            self._store.save_unanswered(request.key, self._model, flaw=flaw, **notes)
        else:
            self._store.save_prompt(request)
            self._store.save_reply(request.key, self._model, Reply("", False, 0, 0, 0.0), flaw=flaw, **notes)

    def _send_within_budgets(self, request: Request, above: int) -> Reply | None:
        held: list[Reservation] = []
        wanted = max_tokens = self._limit
        paid = 0.0
        try:
            for budget in self._budgets:
                held.append(budget.reserve(lambda tokens: self._worst_case(request, tokens) or 0.0, max_tokens))
                max_tokens = held[-1].max_tokens
            if reply := self._send(request, max_tokens, above, lowered=max_tokens < wanted):
                paid = held[-1].usd if held and reply.usd is None else reply.usd or 0.0
            return reply
        finally:
            for budget, reservation in zip(self._budgets, held, strict=False):
                budget.release(reservation, paid)

    def _send(self, request: Request, max_tokens: int, above: int, lowered: bool) -> Reply | None:
        provider = self._connect()

        def attempt() -> Completion | None:
            self._store.save_prompt(request)
            return provider.complete(request.messages, max_tokens, above)

        # Asked first, as it loads the price table: a kill between a reply's arrival and its storing loses the reply.
        at_most = self._worst_case(request, max_tokens)
        with self._store.room_for(request.key, max_tokens):
            completion = self._limiter.retry(attempt, self._settings.retries, self._stopped, self._say)
            if completion is None:
                return None
            if completion.flaw == CUT and 0 < (completion.usage.output or 0) < CONTEXT_SHARE * completion.limit:
                completion = replace(completion, flaw=CONTEXT_FULL)
            warnings = *completion.warnings, _context_warning(request.messages, completion.usage.input)
            reply = Reply(
                # JSON can carry half of a surrogate pair, which no UTF-8 file can hold.
                text=self._endpoint.mask(completion.text).encode(errors="replace").decode(),
                complete=not completion.flaw,
                input_tokens=completion.usage.input,
                output_tokens=completion.usage.output,
                usd=self._prices.cost(completion.usage),
                warnings=tuple(filter(None, (*_why_not_whole(completion, max_tokens, lowered), *warnings))),
            )
            notes = {"usd_at_most": at_most} if reply.usd is None else {}
            flaw = {"flaw": completion.flaw, "limit": completion.limit} if completion.flaw else {}
            self._store.save_reply(request.key, self._model, reply, **notes, **flaw)
        return reply

    def _connect(self) -> Provider:
        with self._connecting:
            if self._provider is None:
                self._provider = _provider(self._endpoint, self._settings)
            return self._provider

    def _worst_case(self, request: Request, max_tokens: int) -> float | None:
        """No tokeniser makes more than one token of a byte, so bytes bound the prompt for any model."""
        sizes = (len(message.text.encode()) + FRAMING_TOKENS_A_MESSAGE for message in request.messages)
        pictures = sum(len(message.images) for message in request.messages)
        return self._prices.at_most(sum(sizes) + pictures * PICTURE_TOKENS, max_tokens)


def _why_not_whole(completion: Completion, max_tokens: int, lowered: bool) -> list[str]:
    said, limit = f"The reply is not whole: {completion.flaw}", completion.limit
    if completion.flaw == CONTEXT_FULL:
        return [f"{said}. {RAISE_CONTEXT}"]
    if completion.flaw != CUT:
        return [f"{said}."] if completion.flaw else []
    if limit < max_tokens:
        return [f"{said} that the server allows. Lower `llm.effort`, or give the server a longer context."]
    if lowered:
        return [f"{said}.", f"To stay within --max-usd, its output limit was lowered to {limit:,} tokens."]
    return [f"{said} of {limit:,} tokens. Raise `llm.max_output_tokens`, or lower `llm.effort`."]


def _provider(endpoint: Endpoint, settings: LlmSettings) -> Provider:
    # Each SDK takes about a second to import.
    client: Callable[..., Provider]
    if endpoint.provider == "anthropic":
        from .anthropic_messages import AnthropicMessages as client
    else:
        from .openai_chat import OpenAIChat as client
    try:
        return client(endpoint, settings)
    except Exception as error:
        # The SDKs' HTTP client reads these variables when it is made. Their values may hold a password.
        raise InputError(
            "bad-network",
            f"Cannot set up a connection to {endpoint.address} ({type(error).__name__}). Check HTTPS_PROXY, "
            "HTTP_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE. A SOCKS proxy needs: pip install socksio",
        ) from None


def _context_warning(messages: Sequence[Message], tokens: int | None) -> str:
    """Ollama drops the part of a prompt that does not fit. Only its count shows that, which is then a power of two."""
    characters = sum(len(" ".join(message.text.split())) for message in messages)
    if tokens is None or characters < SHORTEST_JUDGED_PROMPT:
        return ""
    is_full = any(abs(tokens - 2**power) <= 8 for power in range(11, 16))
    if characters <= tokens * (MOST_IN_A_FULL_CONTEXT if is_full else MOST_CHARACTERS_A_TOKEN):
        return ""
    return f"The server counted only {tokens:,} prompt tokens, so the context was probably cut. {RAISE_CONTEXT}"
