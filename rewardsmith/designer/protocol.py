"""What the search asks of a designer, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ..errors import Finding
from ..llm.provider import Message


@dataclass(frozen=True)
class Parent:
    id: str
    code: str
    feedback: str
    idea: str = ""


@dataclass(frozen=True)
class Past:
    """An earlier candidate in one line."""

    id: str
    idea: str
    verdict: str


@dataclass(frozen=True)
class Brief:
    """The request for one candidate. `move` names the kind of design or change that is wanted.

    `turns` are shown as the model's own earlier answers, oldest first, and `winners` as those of earlier rounds.
    `success` tells a successful episode.
    """

    id: str
    round: int
    slot: int
    move: str
    parents: tuple[Parent, ...] = ()
    history: tuple[Past, ...] = ()
    turns: tuple[Parent, ...] = ()
    winners: tuple[Parent, ...] = ()
    remarks: tuple[str, ...] = ()
    island: int | None = None
    success: str = ""


@dataclass(frozen=True)
class Draft:
    """One attempt at a brief. `problem` says why it cannot be used. A `final` one cannot be repaired.

    `dialogue` is the conversation so far, whose first `opening` messages made the request.
    """

    code: str | None
    idea: str = ""
    problem: Finding | None = None
    attempt: int = 0
    dialogue: tuple[Message, ...] = ()
    warnings: tuple[str, ...] = ()
    final: bool = False
    opening: int = 2


class Designer(Protocol):
    """Both methods block until the draft is written, and may be called for several briefs at once, from threads.

    A draft depends on its brief and on the model's reply, never on the order of the calls.
    """

    def propose(self, brief: Brief) -> Draft:
        """The first attempt."""

    def repair(self, brief: Brief, draft: Draft, findings: Sequence[Finding]) -> Draft:
        """Another attempt, which answers the `findings`. A designer that cannot make one leaves the draft final."""
        return replace(draft, final=True)
