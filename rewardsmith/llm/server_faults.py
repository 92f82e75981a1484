"""What a model server's complaint means: wait and try again, ask for less, give up this prompt, or stop."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

from ..errors import InputError, Paused
from .endpoint import URL_VARIABLES, Endpoint

REJECTED = (400, 413, 422)
RAISE_CONTEXT = (
    "Raise the server's context length: OLLAMA_CONTEXT_LENGTH for Ollama, --ctx-size for llama.cpp, --max-model-len "
    "for vLLM. 16,384 tokens are enough for a model that does not reason at length."
)
# Servers agree on no codes, so these are looked for in the whole body. A quota for a minute is no lack of credit.
_NO_CREDIT = re.compile(r"insufficient_quota|billing_(error|hard_limit|not_active)|credit balance is too low")
_FLAGGED = re.compile(r"invalid_prompt|content_filter|content_policy|responsibleaipolicy|was flagged")
_CONTEXT = re.compile(r"context[ _](length|size|window|limit)|max_model_len|prompt is too long")
_LIMIT = re.compile(r"max_(completion_|output_)?tokens")
_TOO_HIGH = re.compile(r"too (large|high|long)|at most|maximum|less than|exceed|range")
_WINDOW = re.compile(r"context (?:length|size|window)(?: is| of|:)? \(?(\d+)|\d+ \+ \d+ > (\d+)")
_PROMPT = re.compile(r"(\d+) (?:in the messages|input tokens|of text input|tokens from the input)|(\d+) \+ \d+ >")
_WAIT = re.compile(r"(?:retry|try again)(?: in| after|delay\W+) ?((?:[\d.]+ ?(?:ms|[hms])[a-z]*)+)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Complaint:
    """An error from a server: its `message`, and its whole `body` as text. One within a stream has no `status`."""

    status: int | None
    message: str
    body: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, status: int | None, body: object, headers: Mapping[str, str] = {}) -> "Complaint":
        return cls(status, _message(body), str(body), headers)

    @property
    def text(self) -> str:
        return f"{self.message} {self.body}".lower()

    @property
    def is_flagged(self) -> bool:
        return self.status in (*REJECTED, 403) and bool(_FLAGGED.search(self.text))

    @property
    def is_of_context(self) -> bool:
        return self.status in (*REJECTED, 500) and bool(_CONTEXT.search(self.text))

    @property
    def names_limit(self) -> bool:
        return self.status in REJECTED and bool(_LIMIT.search(self.text))

    @property
    def limit_is_too_high(self) -> bool:
        return self.names_limit and bool(_TOO_HIGH.search(self.text))

    def room_in_context(self) -> int | None:
        """The tokens that the prompt leaves for a reply, if the server gave both figures."""
        window, prompt = (pattern.search(self.text) for pattern in (_WINDOW, _PROMPT))
        return int(window[window.lastindex or 0]) - int(prompt[prompt.lastindex or 0]) if window and prompt else None

    def highest_limit(self, rejected: int) -> int | None:
        """The model's own limit on a reply, if the server gave it."""
        numbers = map(int, re.findall(r"(?<![\w.-])\d{4,7}\b", self.message.replace(",", "")))
        return max((number for number in numbers if number < rejected), default=None)

    def wait(self) -> float | None:
        """The seconds that it asks for, in a header or in words."""
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                return max(0.0, float(self.headers[name]) * unit)
        with suppress(KeyError, ValueError):
            return max(0.0, parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time())
        found = _WAIT.search(self.text)
        parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|[hms])", found[1].replace("millis", "ms")) if found else []
        return sum(float(number) * _SECONDS[unit] for number, unit in parts) if parts else None


class Rejected(Exception):
    """The server answered a request with a `complaint`."""

    def __init__(self, complaint: Complaint) -> None:
        self.complaint = complaint


class Outage(Paused):
    """A fault that may pass. The server may have asked for a `wait` in seconds."""

    def __init__(self, endpoint: Endpoint, said: str, wait: float | None = None, rate_limited: bool = False) -> None:
        proxy = f" through the proxy in {endpoint.proxy_variable}" if endpoint.proxy_variable else ""
        when = f"in {wait / 60:.0f} minutes, as it asks" if wait and wait >= 120 else "when the server is available"
        message = f"No reply from {endpoint.address}{proxy} ({endpoint.quote(said)}). Resume the run {when}."
        super().__init__("provider-down", message, status="interrupted")
        self.wait, self.rate_limited = wait, rate_limited


def fault_of(endpoint: Endpoint, complaint: Complaint) -> InputError | Paused:
    status, address, wait = complaint.status, endpoint.address, complaint.wait()
    detail = f"(HTTP {status}: {endpoint.quote(complaint.message)})"
    if status == 402 or _NO_CREDIT.search(complaint.text):
        problem = f"The account at {address} has no credit left {detail}"
        return Paused("no-credit", f"{problem}. Add some and resume, or resume with another --model.", "interrupted")
    if complaint.is_of_context:
        problem = f"The context of `{endpoint.name}` has no room for the prompt and a reply {detail}"
        return InputError("context-too-small", f"{problem}. {RAISE_CONTEXT} Then resume the run.")
    if status is None or status in (408, 409, 429, 499) or status >= 500:
        said = f"HTTP {status}: {complaint.message}" if status else complaint.message
        return Outage(endpoint, said, wait, rate_limited=status in (429, 529))
    if status == 407:
        return InputError("bad-network", f"A proxy refused access {detail}. Check {endpoint.proxy_variable}.")
    if status in (401, 403):
        variable = endpoint.key_variable or URL_VARIABLES[endpoint.provider]
        return InputError("not-authorised", f"{address} refused access {detail}. Check {variable}.")
    if status == 404:
        remedy = f"Check the name, and {URL_VARIABLES[endpoint.provider]} if it is set."
        return InputError("unknown-model", f"{address} does not serve the model `{endpoint.name}` {detail}. {remedy}")
    remedy = "Check the model's name and the task's [llm] settings, such as `max_output_tokens`, `effort` and `extra`."
    return InputError("request-rejected", f"{address} rejected the request for `{endpoint.name}` {detail}. {remedy}")


def status_fault(error: Any) -> Rejected:
    """For either SDK's `APIStatusError`."""
    return Rejected(Complaint.of(error.status_code, error.body or error.message, error.response.headers))


def connection_fault(endpoint: Endpoint, error: Exception) -> Outage:
    """The SDKs say only "Connection error."; the cause tells a refusal from a bad certificate."""
    return Outage(endpoint, f"{error} {error.__cause__ or ''}")


def not_an_api(endpoint: Endpoint, body: str) -> InputError:
    """The error for a success whose body is something else, such as a web page."""
    return InputError(
        "not-an-api",
        f"{endpoint.address} answered with something that is not a model's reply ({endpoint.quote(body)}). "
        f"Check {URL_VARIABLES[endpoint.provider]} and any proxy.",
    )


def _message(body: object) -> str:
    match body:
        case [inner, *_] | {"error": dict(inner) | str(inner)} | {"message": str(inner)} | {"detail": str(inner)}:
            return _message(inner)
    return str(body)
