"""What the critic or a failed training says about a reward."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Finding:
    """One fault: `message` gives the evidence and `remedy` a likely fix. Only an error refuses a reward."""

    code: str
    message: str
    remedy: str = ""
    term: str | None = None
    line: int | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        where = f" (line {self.line})" if self.line else ""
        return f"{self.code}{where}: {self.message} {self.remedy}".strip()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class RewardFault(Exception):
    """Reward code broke its contract while it ran."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding
