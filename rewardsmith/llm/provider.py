"""What is sent to a language model and what comes back, and what the clients of all model servers share."""

import base64
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import SplitResult, urlsplit

from ..errors import InputError, Paused, RewardsmithError
from ..task.settings import LlmSettings

# The longest side of a picture, in pixels, and more tokens than providers charge for a square of that size.
PICTURE_SIDE = 1280
PICTURE_TOKENS = 8_000
KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}
URL_VARIABLES = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL", "ollama": "OLLAMA_HOST"}
DEFAULT_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
OLLAMA_PORT = 11434
# Local servers take placeholders such as "x" for a key, and masking those would damage a reply's code.
SHORTEST_REAL_KEY = 8
CONNECT_SECONDS = 10.0
REJECTED = (400, 422)
TEMPERATURE_DROPPED = "The server rejected `temperature`, so its default was used."
# Why a reply is not whole.
CUT, CONTEXT_FULL = "it reached the output limit", "it filled the model's context"
REFUSED, EMPTY = "the model refused", "it is empty"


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
class Endpoint:
    """One model on one server. `key` is empty where none is needed."""

    provider: str
    name: str
    url: str = field(repr=False)
    key: str = field(repr=False)

    @property
    def address(self) -> str:
        """The URL without the parts that may hold a password."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def mask(self, text: str) -> str:
        """A reply without our secrets, should the server have echoed them."""
        for secret in self._secrets():
            if len(secret) >= SHORTEST_REAL_KEY:
                text = text.replace(secret, "[key]")
        return text

    def quote(self, text: str) -> str:
        """A server's complaint as one short, printable line without our secrets, however short they are."""
        text = self.mask(text)
        for secret in self._secrets():
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", text)
        line = "".join(filter(str.isprintable, " ".join(text.split())))
        return line if len(line) <= 400 else line[:400] + "..."

    def _secrets(self) -> list[str]:
        return [secret for secret in (self.key, urlsplit(self.url).password) if secret]


def setting(variable: str) -> str:
    """An environment variable without the line end that pasting often adds. Empty counts as unset."""
    return os.environ.get(variable, "").strip()


def find_endpoint(model: str) -> Endpoint:
    """The endpoint of `openai/NAME`, `anthropic/NAME` or `ollama/NAME`. Nothing is sent."""
    provider, _, name = model.partition("/")
    if provider == "ollama":
        return Endpoint(provider, name, _ollama_url(), key="")
    url = setting(URL_VARIABLES[provider]) or DEFAULT_URLS[provider]
    host = _parse_url(url, URL_VARIABLES[provider]).hostname
    may_be_local = provider == "openai" and host != urlsplit(DEFAULT_URLS[provider]).hostname
    return Endpoint(provider, name, url, _key(model, KEY_VARIABLES[provider], required=not may_be_local))


def _key(model: str, variable: str, required: bool) -> str:
    key = setting(variable)
    if required and not key:
        state = "empty" if variable in os.environ else "not set"
        raise InputError(
            "no-key", f"{model} needs a key, but {variable} is {state}. Set it, or use `--model manual` or `builtin`."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError("bad-key", f"{variable} holds characters that no key has. Copy the key again.")
    return key


def _ollama_url() -> str:
    """Ollama's own reading of OLLAMA_HOST, in which the scheme, the host and the port are all optional."""
    given = setting("OLLAMA_HOST")
    if "://" not in given:
        given = "127.0.0.1" + given if given[:1] in ("", ":") else given
        parts = _parse_url(f"http://{given}", "OLLAMA_HOST")
        given = parts._replace(netloc=parts.netloc if parts.port else f"{parts.netloc}:{OLLAMA_PORT}").geturl()
    parts = _parse_url(given, "OLLAMA_HOST")
    if parts.hostname == "0.0.0.0":  # An address to listen on, which not every system can connect to.
        parts = parts._replace(netloc=parts.netloc.replace("0.0.0.0", "127.0.0.1"))
    return parts.geturl().rstrip("/").removesuffix("/v1") + "/v1"


def _parse_url(url: str, variable: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return parts
    except ValueError:
        pass
    # The value is left out of the message because it may hold a password.
    raise InputError("bad-url", f"{variable} is not a valid address. It should look like http://localhost:8000/v1.")


@dataclass(frozen=True)
class Usage:
    """Token counts. `input` includes the tokens that were read from a cache or written to one."""

    input: int | None = None
    output: int | None = None
    cache_read: int = 0
    cache_write: int = 0


@dataclass(frozen=True)
class Completion:
    """A server's answer before it is priced. `flaw` says why it is not whole, and is empty if it is."""

    text: str
    usage: Usage
    flaw: str = ""
    warnings: tuple[str, ...] = ()


class Provider(ABC):
    """A client of one server. Several threads call it at once."""

    _client: Any

    def __init__(self, endpoint: Endpoint, settings: LlmSettings) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._temperature = settings.temperature

    @abstractmethod
    def complete(self, messages: Sequence[Message], max_tokens: int) -> Completion: ...

    def close(self) -> None:
        self._client.close()

    @abstractmethod
    def _image(self, picture: Picture) -> dict[str, Any]:
        """A picture as a part of a turn."""

    def _turn(self, message: Message) -> Any:
        """Plain text where it can be, since many compatible servers take nothing else."""
        parts = [part for image in message.images for part in (_text(image.caption), self._image(image))]
        return {"role": message.role, "content": [*parts, _text(message.text)] if parts else message.text}

    def _client_options(self, timeout: Callable[..., Any]) -> dict[str, Any]:
        """What both SDKs' clients take. `timeout` is the SDK's own class."""
        seconds = self._settings.timeout
        timeouts = timeout(seconds, connect=min(seconds, CONNECT_SECONDS))
        return {"base_url": self._endpoint.url, "timeout": timeouts, "max_retries": self._settings.retries}

    def _drop_rejected_temperature(self, sent: float | None, status: int, complaint: str) -> bool:
        """Stop sending `temperature` if that is what the server turned down."""
        if turned_down := status in REJECTED and sent is not None and "temperature" in complaint.lower():
            self._temperature = None
        return turned_down

    def _warnings(self) -> tuple[str, ...]:
        return () if self._temperature == self._settings.temperature else (TEMPERATURE_DROPPED,)


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def count(value: object) -> int | None:
    """A token count as a server gave it. Servers that do not count send 0 or nothing."""
    return value if isinstance(value, int) and value > 0 else None


def status_fault(endpoint: Endpoint, status: int, said: str) -> RewardsmithError:
    """The error for an HTTP status that outlasted the retries."""
    detail = f"(HTTP {status}: {endpoint.quote(said)})"
    if status in (402, 408, 409, 429, 499) or status >= 500:
        return outage(endpoint, f"HTTP {status}: {said}")
    if status in (401, 403):
        variable = KEY_VARIABLES.get(endpoint.provider, URL_VARIABLES[endpoint.provider])
        return InputError("not-authorised", f"{endpoint.address} refused access {detail}. Check {variable}.")
    if status == 404:
        return InputError(
            "unknown-model",
            f"{endpoint.address} does not serve the model `{endpoint.name}` {detail}. "
            f"Check the name, and {URL_VARIABLES[endpoint.provider]} if it is set.",
        )
    return InputError(
        "request-rejected",
        f"{endpoint.address} rejected the request for `{endpoint.name}` {detail}. "
        "Check the model's name and the task's [llm] settings, such as `max_output_tokens`.",
    )


def outage(endpoint: Endpoint, said: str) -> Paused:
    """The error for a fault that may pass."""
    return Paused(
        "provider-down",
        f"No reply from {endpoint.address} ({endpoint.quote(said)}). Resume the run when the server is available.",
        status="interrupted",
    )


def connection_fault(endpoint: Endpoint, error: Exception) -> Paused:
    """The SDKs say only "Connection error."; the cause tells a refusal from a bad certificate."""
    return outage(endpoint, f"{error} {error.__cause__ or ''}")


def not_an_api(endpoint: Endpoint, body: str) -> InputError:
    """The error for a success whose body is something else, such as a web page."""
    return InputError(
        "not-an-api",
        f"{endpoint.address} answered with something that is not a model's reply ({endpoint.quote(body)}). "
        f"Check {URL_VARIABLES[endpoint.provider]} and any proxy.",
    )
