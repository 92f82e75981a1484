"""What is sent to a language model and what comes back, and what the clients of all model servers share."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, Literal

from ..task.settings import LlmSettings
from .endpoint import Endpoint
from .server_faults import REJECTED, Complaint, Rejected, fault_of

# The longest side of a picture, in pixels, and more tokens than providers charge for a square of that size.
PICTURE_SIDE = 1280
PICTURE_TOKENS = 8_000
CONNECT_SECONDS = 10.0
# A server that gives no figure with its complaint of the limit is asked for this much.
MODEST_LIMIT = 16_000
# A context that leaves fewer tokens than this for a reply is too small.
LEAST_ROOM = 500
_PROXIED = ("http://", "https://", "all://")
TEMPERATURE_DROPPED = "The server rejected `temperature`, so its default was used."
# Why a reply is not whole.
CUT, CONTEXT_FULL = "it reached the output limit", "it filled the model's context"
REFUSED, FILTERED, EMPTY = "the model refused", "the provider's filter stopped it", "it is empty"


@dataclass(frozen=True)
class Picture:
    """A JPEG with sides of at most `PICTURE_SIDE`. The model reads `caption` just before it."""

    caption: str
    jpeg: bytes = field(repr=False)

    @property
    def base64(self) -> str:
        return base64.b64encode(self.jpeg).decode()


@dataclass(frozen=True)
class Message:
    """One turn of a conversation. Its `images` come before its text."""

    role: Literal["system", "user", "assistant"]
    text: str
    images: tuple[Picture, ...] = ()


@dataclass(frozen=True)
class Request:
    """One call. `key` names its files; an `optional` one may go unanswered when a replay runs out."""

    key: str
    messages: tuple[Message, ...]
    optional: bool = False


@dataclass(frozen=True)
class Reply:
    """A model's answer. It is not `complete` if it was cut short or refused. An unknown figure is None."""

    text: str
    complete: bool = True
    input_tokens: int | None = None
    output_tokens: int | None = None
    usd: float | None = None
    warnings: tuple[str, ...] = ()


def render(messages: Sequence[Message], files: Sequence[str] = ()) -> str:
    """The text of a prompt file: the whole conversation, fit to paste into a chat window.

    `files` name the files of its pictures, in order.
    """
    names, turns = iter(files), []
    for message in messages:
        attached = "".join(f"[{image.caption}: attach the image {next(names)}]\n\n" for image in message.images)
        turns.append(f"=== {message.role} ===\n\n{attached}{message.text.rstrip()}\n")
    return "\n".join(turns)


@dataclass(frozen=True)
class Usage:
    """Token counts. `input` includes the tokens that were read from a cache or written to one.

    Some gateways say what they charged, in `usd`.
    """

    input: int | None = None
    output: int | None = None
    cache_read: int = 0
    cache_write: int = 0
    usd: float | None = None


@dataclass(frozen=True)
class Completion:
    """A server's answer before it is priced. `flaw` says why it is not whole, and is empty if it is.

    `limit` is the output limit that the server took.
    """

    text: str
    usage: Usage
    flaw: str = ""
    warnings: tuple[str, ...] = ()
    limit: int = 0


class Provider(ABC):
    """A client of one server, which remembers what that turns down. Several threads call it at once."""

    _client: Any

    def __init__(self, endpoint: Endpoint, settings: LlmSettings) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._temperature = settings.temperature
        self._highest_limit: int | None = None

    def complete(self, messages: Sequence[Message], max_tokens: int, above: int = 0) -> Completion | None:
        """One try, with a lower limit if the server needs it. None if that would not be `above` so many tokens."""
        limit = min(max_tokens, self._highest_limit or max_tokens)
        while limit > above:
            options = self._options(limit)
            try:
                completion = self._post(messages, options)
            except Rejected as rejected:
                complaint = rejected.complaint
                if complaint.is_flagged:
                    said = f"The server said: {self._endpoint.quote(complaint.message)}"
                    return Completion("", Usage(usd=0.0), FILTERED, (said,), limit)
                if lower := self._lower_limit(complaint, limit):
                    limit = lower
                elif not self._drop_rejected_option(options, complaint):
                    raise fault_of(self._endpoint, complaint) from None
                continue
            dropped = () if self._temperature == self._settings.temperature else (TEMPERATURE_DROPPED,)
            return replace(completion, warnings=(*dropped, *completion.warnings), limit=limit)
        return None

    @abstractmethod
    def _options(self, limit: int) -> dict[str, Any]:
        """The fields of a request, besides the model and the messages."""

    @abstractmethod
    def _post(self, messages: Sequence[Message], options: dict[str, Any]) -> Completion:
        """Raises `Rejected`, or an `Outage` if the server fails before the reply's end."""

    def close(self) -> None:
        self._client.close()

    @abstractmethod
    def _image(self, picture: Picture) -> dict[str, Any]:
        """A picture as a part of a turn."""

    def _turn(self, message: Message) -> Any:
        """Plain text where it can be, since many compatible servers take nothing else."""
        parts = [part for image in message.images for part in (_text(image.caption), self._image(image))]
        return {"role": message.role, "content": [*parts, _text(message.text)] if parts else message.text}

    def _client_options(self, sdk: ModuleType) -> dict[str, Any]:
        """What both SDKs' clients take. They retry nothing, as they take a lack of credit for a rate limit."""
        seconds, endpoint = self._settings.timeout, self._endpoint
        return {
            "base_url": endpoint.base_url,
            "default_query": endpoint.query,
            "timeout": sdk.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS)),
            "max_retries": 0,
            "http_client": sdk.DefaultHttpxClient(mounts=dict.fromkeys(_PROXIED) if endpoint.is_local else {}),
        }

    def _lower_limit(self, complaint: Complaint, limit: int) -> int | None:
        """The limit to try next, if this one is what the server turned down."""
        if complaint.is_of_context:
            # A server may stop counting a prompt once it is too long, so its figure can leave the limit still too high.
            room = complaint.room_in_context()
            lower = limit // 2 if room is None or room > 0.9 * limit else room
            is_of_reply = room is not None or complaint.names_limit
            return lower if is_of_reply and lower >= LEAST_ROOM else None
        if complaint.limit_is_too_high and (lower := complaint.highest_limit(limit) or MODEST_LIMIT) < limit:
            self._highest_limit = lower
            return lower
        return None

    def _drop_rejected_option(self, sent: dict[str, Any], complaint: Complaint) -> bool:
        """Stop sending what the server turned down, if a call can do without it. Each can go only once."""
        turned_down = complaint.status in REJECTED and "temperature" in sent and "temperature" in complaint.text
        if turned_down:
            self._temperature = None
        return turned_down


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def count(value: object) -> int | None:
    """A token count as a server gave it. Servers that do not count send 0 or nothing."""
    return value if isinstance(value, int) and value > 0 else None
