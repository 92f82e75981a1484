"""What the clients of model servers share: their result, and the reading of HTTP faults."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..core.errors import InputError, Paused, RewardsmithError
from .endpoint import KEY_VARIABLES, URL_VARIABLES, Endpoint
from .model import Message

CONNECT_SECONDS = 10.0
REJECTED = (400, 422)
TEMPERATURE_DROPPED = "The server rejected `temperature`, so its default was used."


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


class Provider(Protocol):
    """A client of one server. Several threads call it at once."""

    def complete(self, messages: Sequence[Message], max_tokens: int) -> Completion: ...

    def close(self) -> None: ...


def count(value: object) -> int | None:
    """A token count as a server gave it. Servers that do not count send 0 or nothing."""
    return value if isinstance(value, int) and value > 0 else None


def status_fault(endpoint: Endpoint, status: int, said: str) -> RewardsmithError:
    """The error for an HTTP status that outlasted the retries."""
    detail = f"(HTTP {status}: {endpoint.quote(said)})"
    if status in (402, 408, 409, 429) or status >= 500:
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
