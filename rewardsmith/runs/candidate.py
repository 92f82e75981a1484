"""What a run knows of one reward."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any, Literal

from ..data.metrics import Result
from ..errors import Finding, InputError
from ..serialize import from_json

Status = Literal["pending", "refused", "duplicate", "screened-out", "stopped", "failed", "trained"]


@dataclass
class Candidate:
    """`result` is its kept checkpoint's, and `stage` the folder that holds that policy.

    After retrials, `by_seed` has that result and then those on the other seeds, and `result` pools them all.
    """

    id: str
    round: int
    parents: list[str] = field(default_factory=list)
    move: str = ""
    status: Status = "pending"
    idea: str = ""
    code: str | None = None
    duplicate_of: str | None = None
    findings: list[Finding] = field(default_factory=list)
    diagnoses: list[str] = field(default_factory=list)
    result: Result | None = None
    success_in_training: float = 0.0
    stage: str | None = None
    feedback: str = ""
    env_steps: int = 0
    island: int | None = None
    by_seed: list[Result] = field(default_factory=list)

    @property
    def own_result(self) -> Result | None:
        """That of the policy in `stage` alone."""
        return self.by_seed[0] if self.by_seed else self.result

    @property
    def extra(self) -> bool:
        """Whether it joined after its round: a person's own reward, or a tuned one."""
        return self.move in ("given", "tuned")

    def fail(self, finding: Finding) -> None:
        """A reward that broke on any seed keeps no figure and no policy."""
        self.status, self.result, self.stage, self.by_seed = "failed", None, None, []
        self.findings = [finding, *self.findings]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Candidate":
        stage = PureWindowsPath(data["stage"] or "")
        if stage.anchor or ".." in stage.parts or not re.fullmatch(r"[\w-]+", data["id"]):
            raise InputError(
                "corrupt", f"The record of the candidate {data['id']!r:.40} points outside its run folder."
            )
        return from_json(cls, data)


def in_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    """By round, then by slot, with the extra ones last."""
    return sorted(
        candidates, key=lambda c: (c.round, c.extra, c.move == "tuned", [*map(int, re.findall(r"\d+", c.id))])
    )
