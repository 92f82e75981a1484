"""What is sent to a language model and what comes back, whoever provides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: Literal["system", "user", "assistant"]
    text: str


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


def render(messages: Sequence[Message]) -> str:
    """The text of a prompt file: the whole conversation, fit to paste into a chat window."""
    return "\n".join(f"=== {message.role} ===\n\n{message.text.rstrip()}\n" for message in messages)
