"""What a run keeps of its guide, and how that is worded. It runs no stored code."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Literal

from ..data.metrics import Result, counted, measures
from ..files import from_json, read_json, write_json, write_text
from .layout import Layout

_REDO = "Restore it, or delete it: resuming then works it out from the stored guide or replies."


@dataclass(frozen=True)
class GuideSummary:
    """The figures are of `episodes` episodes without noise, and null for a guide that could not be played.

    Only the episodes of one that was `kept` joined the critic's bank. A model's is the best of its `attempts`.
    One that is `by` a run has no code: it is the policy of `origin`. Training learns from one that is `learnt_from`,
    and the reward from one that `demonstrates`.
    """

    by: Literal["user", "model", "run"]
    code: str | None
    kept: bool = False
    success: float | None = None
    score: float | None = None
    fail_rate: float | None = None
    episodes: int = 0
    with_noise: Result | None = None
    attempts: int = 0
    path: str | None = None
    origin: str | None = None
    learnt_from: bool = False
    demonstrates: bool = False

    @property
    def result(self) -> Result:
        return Result(self.episodes, self.success, score=self.score, fail_rate=self.fail_rate)

    @property
    def figures(self) -> str:
        """Such as `success 0.94, score -0.03 in 32 episodes`."""
        return f"{measures(self.result)} in {counted(self.episodes, 'episode')}" if self.episodes else "refused"

    @property
    def account(self) -> str:
        """Whose it was, and what became of it."""
        if self.by == "run":
            return f"It is the policy of {self.origin}. {self._part}"
        whose = "Your guide" if self.by == "user" else f"The model's guide, after {counted(self.attempts, 'attempt')},"
        fate = "showed the critic and the analyzer good episodes" if self.kept else "was dropped"
        return f"{whose} {fate}. {self._part}"

    @property
    def _part(self) -> str:
        parts = ["Training learns from its episodes too."] * self.learnt_from
        parts += ["The reward is learned from its episodes."] * self.demonstrates
        return " ".join(parts) or "It played no part in training."


def save_guide(paths: Layout, guide: GuideSummary) -> None:
    """A guide.py that somebody has edited is theirs, and is left alone."""
    path, before = paths.guide_code, read_guide(paths)
    ours = [(each.code or "").encode(errors="replace").splitlines() for each in (before, guide) if each]
    if guide.code and not (path.is_file() and path.read_bytes().splitlines() not in ours):
        write_text(path, guide.code)
    write_json(paths.guide_record, asdict(guide))


def read_guide(paths: Layout) -> GuideSummary | None:
    if not paths.guide_record.is_file():
        return None
    guide = read_json(paths.guide_record, _REDO, partial(from_json, GuideSummary))
    return replace(guide, path=str(paths.guide_code) if guide.code else None)
