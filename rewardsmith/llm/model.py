"""What is sent to a language model and what comes back, whoever provides it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

# The longest side of a picture, in pixels, and more tokens than providers charge for a square of that size.
PICTURE_SIDE = 1280
PICTURE_TOKENS = 8_000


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
