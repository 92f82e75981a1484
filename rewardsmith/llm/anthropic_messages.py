"""Anthropic's Messages API, streamed because the SDK refuses a long reply otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import anthropic

from ..task.settings import LlmSettings
from . import provider
from .endpoint import Endpoint
from .provider import Completion, Message, Picture, Provider, Usage, count
from .server_faults import Complaint, Rejected, connection_fault, not_an_api, status_fault

FLAWS = {
    "end_turn": "",
    "stop_sequence": "",
    "max_tokens": provider.CUT,
    "model_context_window_exceeded": provider.CONTEXT_FULL,
    "refusal": provider.REFUSED,
}
INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass
class _Streamed:
    """What a stream has brought so far."""

    pieces: list[str] = field(default_factory=list)
    inputs: dict[str, int] = field(default_factory=dict)
    output: int | None = None
    stop_reason: str | None = None

    def add(self, event: Any) -> None:
        kind = getattr(event, "type", None)
        if kind == "message_start":
            self._count_inputs(getattr(event.message, "usage", None))
        elif kind == "content_block_start":
            self.pieces.append(event.content_block.text if event.content_block.type == "text" else "")
        elif kind == "content_block_delta" and event.delta.type == "text_delta":
            self.pieces.append(event.delta.text)
        elif kind == "message_delta":
            self.stop_reason = event.delta.stop_reason
            self._count_inputs(event.usage)
            # Only this count is final: the one in `message_start` is of the first token or so.
            self.output = count(getattr(event.usage, "output_tokens", None))

    def completion(self) -> Completion:
        text = "".join(filter(None, self.pieces))
        fresh, read, written = (self.inputs.get(name, 0) for name in INPUT_COUNTS)
        usage = Usage(count(fresh + read + written), self.output, read, written)
        flaw = FLAWS.get(self.stop_reason or "", "the model stopped early") or ("" if text.strip() else provider.EMPTY)
        return Completion(text, usage, flaw)

    def _count_inputs(self, usage: object) -> None:
        self.inputs |= {name: tokens for name in INPUT_COUNTS if (tokens := count(getattr(usage, name, None)))}


class AnthropicMessages(Provider):
    """Keeps the text of a reply and leaves out its thinking."""

    def __init__(self, endpoint: Endpoint, settings: LlmSettings) -> None:
        super().__init__(endpoint, settings)
        options = {"auth_token" if endpoint.is_token else "api_key": endpoint.key, **self._client_options(anthropic)}
        self._client = anthropic.Anthropic(**options)
        self._messages = self._client.messages

    def _image(self, picture: Picture) -> dict[str, Any]:
        return {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": picture.base64}}

    def _options(self, limit: int) -> dict[str, Any]:
        options = {"max_tokens": limit, **self._settings.extra}
        if self._temperature is not None:
            options["temperature"] = self._temperature
        if effort := self._settings.effort:
            options["output_config"] = {"effort": effort, **self._settings.extra.get("output_config", {})}
        return options

    def _post(self, messages: Sequence[Message], options: dict[str, Any]) -> Completion:
        system = "\n\n".join(message.text for message in messages if message.role == "system")
        # The API rejects a blank turn, which is what an empty reply becomes when it is sent back for repair.
        turns = [
            self._turn(message if message.text.strip() else replace(message, text="(empty)"))
            for message in messages
            if message.role != "system"
        ]
        try:
            stream = self._messages.create(
                model=self._endpoint.name,
                max_tokens=options["max_tokens"],
                system=system or anthropic.omit,
                messages=turns,
                stream=True,
                # The SDK lacks the argument `temperature`, though some models take it.
                extra_body=options,
            )
        except anthropic.APIStatusError as error:
            raise status_fault(error) from None
        except anthropic.APIError as error:
            raise connection_fault(self._endpoint, error) from None
        return self._read(stream)

    def _read(self, stream: anthropic.Stream[Any]) -> Completion:
        """A reply counts only once the server has said why it ends. An overload can come as an event at any point."""
        streamed, complaint = _Streamed(), Complaint(None, "the stream ended early")
        with stream:
            kind = stream.response.headers.get("content-type", "text/event-stream")
            if "event-stream" not in kind:
                raise not_an_api(self._endpoint, f"its type is {kind}")
            try:
                for event in stream:
                    streamed.add(event)
            except anthropic.APIError as error:
                complaint = Complaint.of(None, error.body or error.message)
            except (ValueError, AttributeError):
                complaint = Complaint(None, "the stream held a damaged event")
        if streamed.stop_reason is None:
            raise Rejected(complaint)
        return streamed.completion()
