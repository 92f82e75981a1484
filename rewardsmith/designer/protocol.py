"""What the search asks of a designer, and what it gets back."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from ..errors import Finding
from ..llm.model import Message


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
    """The order for one candidate. `move` names the kind of design or change that is wanted.

    `turns` are shown as the model's own earlier answers, oldest first, and `winners` as those of earlier rounds.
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

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Brief":
        shown = {name: tuple(Parent(**each) for each in data[name]) for name in ("parents", "turns", "winners")}
        history = tuple(Past(**past) for past in data["history"])
        return cls(**{**data, **shown, "history": history, "remarks": tuple(data["remarks"])})


@dataclass(frozen=True)
class Draft:
    """One attempt at a brief. `problem` says why it cannot be used. A `final` one cannot be repaired."""

    code: str | None
    idea: str = ""
    problem: Finding | None = None
    attempt: int = 0
    dialogue: tuple[Message, ...] = ()
    warnings: tuple[str, ...] = ()
    final: bool = False
    opening: int = 2


class Designer(Protocol):
    def propose(self, briefs: Sequence[Brief]) -> list[Future[Draft]]:
        """Start on all the briefs at once."""

    def repair(self, brief: Brief, draft: Draft, findings: Sequence[Finding]) -> Future[Draft]:
        """Start another attempt."""
