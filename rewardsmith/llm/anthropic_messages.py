"""Anthropic's Messages API, streamed because the SDK refuses a long reply otherwise."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import anthropic

from ..task.settings import LlmSettings
from . import provider
from .cost import RateLimiter
from .provider import Completion, Endpoint, Message, Picture, Provider, Usage, count

FLAWS = {
    "end_turn": "",
    "stop_sequence": "",
    "max_tokens": provider.CUT,
    "model_context_window_exceeded": provider.CONTEXT_FULL,
    "refusal": provider.REFUSED,
    None: "the connection broke",
}
INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass
class _Streamed:
    """What a stream has brought so far."""

    began: bool = False
    pieces: list[str] = field(default_factory=list)
    inputs: dict[str, int] = field(default_factory=dict)
    output: int | None = None
    stop_reason: str | None = None
    fault: str = "the stream ended early"

    def add(self, event: Any) -> None:
        kind = getattr(event, "type", None)
        if kind == "message_start":
            self._count_inputs(getattr(event.message, "usage", None))
        elif kind == "content_block_start":
            self.began = True
            self.pieces.append(event.content_block.text if event.content_block.type == "text" else "")
        elif kind == "content_block_delta" and event.delta.type == "text_delta":
            self.pieces.append(event.delta.text)
        elif kind == "message_delta":
            self.began = True
            self.stop_reason = event.delta.stop_reason
            self._count_inputs(event.usage)
            # Only this count is final: the one in `message_start` is of the first token or so.
            self.output = count(getattr(event.usage, "output_tokens", None))

    def completion(self, warnings: tuple[str, ...]) -> Completion:
        text = "".join(filter(None, self.pieces))
        fresh, read, written = (self.inputs.get(name, 0) for name in INPUT_COUNTS)
        usage = Usage(count(fresh + read + written), self.output, read, written)
        flaw = FLAWS.get(self.stop_reason, "the model stopped early") or ("" if text.strip() else provider.EMPTY)
        return Completion(text, usage, flaw, warnings)

    def _count_inputs(self, usage: object) -> None:
        self.inputs |= {name: tokens for name in INPUT_COUNTS if (tokens := count(getattr(usage, name, None)))}


class AnthropicMessages(Provider):
    """Keeps the text of a reply and leaves out its thinking."""

    def __init__(self, endpoint: Endpoint, settings: LlmSettings, limiter: RateLimiter | None) -> None:
        super().__init__(endpoint, settings)
        self._client = anthropic.Anthropic(
            api_key=endpoint.key,
            # Always ours: the SDK's own prints a traceback if it cannot be made.
            http_client=anthropic.DefaultHttpxClient(event_hooks=limiter.hooks if limiter else None),
            **self._client_options(anthropic.Timeout),
        )
        self._messages = self._client.messages

    def complete(self, messages: Sequence[Message], max_tokens: int) -> Completion:
        # An overload can arrive as an event after the 200, which the SDK does not retry.
        for attempt in range(self._settings.retries + 1):
            if attempt:
                time.sleep(min(0.25 * 2**attempt, 8.0))
            streamed = self._read(self._open(messages, max_tokens))
            if streamed.began:
                return streamed.completion(self._warnings())
        raise provider.outage(self._endpoint, streamed.fault)

    def _image(self, picture: Picture) -> dict[str, Any]:
        return {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": picture.base64}}

    def _open(self, messages: Sequence[Message], max_tokens: int) -> anthropic.Stream[Any]:
        system = "\n\n".join(message.text for message in messages if message.role == "system")
        # The API rejects a blank turn, which is what an empty reply becomes when it is sent back for repair.
        turns = [
            self._turn(message if message.text.strip() else replace(message, text="(empty)"))
            for message in messages
            if message.role != "system"
        ]
        temperature = self._temperature
        try:
            return self._messages.create(
                model=self._endpoint.name,
                max_tokens=max_tokens,
                system=system or anthropic.omit,
                messages=turns,
                stream=True,
                # The SDK lacks this argument, though some models take it.
                extra_body=None if temperature is None else {"temperature": temperature},
            )
        except anthropic.APIStatusError as error:
            if self._drop_rejected_temperature(temperature, error.status_code, error.message):
                return self._open(messages, max_tokens)
            raise provider.status_fault(self._endpoint, error.status_code, _error_message(error)) from None
        except anthropic.APIError as error:
            raise provider.connection_fault(self._endpoint, error) from None

    def _read(self, stream: anthropic.Stream[Any]) -> _Streamed:
        streamed = _Streamed()
        with stream:
            kind = stream.response.headers.get("content-type", "text/event-stream")
            if "event-stream" not in kind:
                raise provider.not_an_api(self._endpoint, f"its type is {kind}")
            try:
                for event in stream:
                    streamed.add(event)
            except anthropic.APIError as error:
                streamed.fault = _error_message(error)
            except (ValueError, AttributeError):
                streamed.fault = "the stream held a damaged event"
        return streamed


def _error_message(error: anthropic.APIError) -> str:
    match error.body:
        case {"error": {"message": str(message)}}:
            return message
    return error.message
