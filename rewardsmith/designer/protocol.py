"""What the search asks of a designer, and what it gets back."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from ..core.findings import Finding
from ..llm.model import Message


@dataclass(frozen=True)
class Parent:
    id: str
    code: str
    feedback: str


@dataclass(frozen=True)
class Past:
    """An earlier candidate in one line."""

    id: str
    idea: str
    verdict: str


@dataclass(frozen=True)
class Brief:
    """The order for one candidate. `move` names the kind of design or change that is wanted."""

    id: str
    round: int
    slot: int
    move: str
    parents: tuple[Parent, ...] = ()
    history: tuple[Past, ...] = ()


@dataclass(frozen=True)
class Draft:
    """One attempt at a brief. Without `code`, `problem` says why. A `final` one cannot be repaired."""

    code: str | None
    idea: str = ""
    problem: Finding | None = None
    attempt: int = 0
    dialogue: tuple[Message, ...] = ()
    warnings: tuple[str, ...] = ()
    final: bool = False


class Designer(Protocol):
    def propose(self, briefs: Sequence[Brief]) -> list[Future[Draft]]:
        """Start on all the briefs at once."""

    def repair(self, brief: Brief, draft: Draft, findings: Sequence[Finding]) -> Future[Draft]:
        """Start another attempt."""
