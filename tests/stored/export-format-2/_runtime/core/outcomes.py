"""What the measures say of an episode, and of many."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .results import Result
from .task import Measure


@dataclass(frozen=True)
class Outcome:
    """One finished episode. A measure that the task lacks is None. A `lost` one ended in an exception."""

    length: int
    success: bool | None
    success_at_end: bool | None
    failed: bool | None
    score: float | None
    native_return: float
    terminated: bool
    lost: bool = False

    @property
    def ending(self) -> str:
        if self.lost:
            return "lost"
        if self.success:
            return "succeeded"
        if self.failed:
            return "failed"
        return "terminated" if self.terminated else "timed out"

    @property
    def score_is_void(self) -> bool:
        """With no test of success, an episode that failed ranks below all others, whatever it scored."""
        return self.success is None and bool(self.failed)

    @property
    def merit(self) -> tuple[bool, float]:
        """Sorts episodes as the measures do, worst first."""
        good = not (self.failed or self.lost) if self.success is None else self.success
        return good, -np.inf if self.score is None or np.isnan(self.score) else self.score


class Tally:
    """Running measures of the current episode in each of N envs."""

    def __init__(self, measure: Measure, num_envs: int) -> None:
        self._measure = measure
        self._score_start = {"max": -np.inf, "min": np.inf}.get(measure.score_by, 0.0)
        self._streak = np.zeros(num_envs, np.int64)
        self._longest = np.zeros(num_envs, np.int64)
        self._failed = np.zeros(num_envs, bool)
        self._score = np.full(num_envs, self._score_start)
        self._native = np.zeros(num_envs)

    @property
    def held(self) -> np.ndarray:
        """Where success has been true for `hold` steps in a row, up to now."""
        return self._streak >= self._measure.hold

    def add_tests(self, success: np.ndarray | None, fail: np.ndarray | None) -> None:
        if success is not None:
            self._streak = (self._streak + 1) * success
            np.maximum(self._longest, self._streak, out=self._longest)
        if fail is not None:
            self._failed |= fail

    def add_scores(self, score: np.ndarray | None, native: np.ndarray) -> None:
        self._native += native
        if score is None:
            return
        if self._measure.score_by == "last":
            self._score[:] = score
        else:
            fold = {"max": np.maximum, "min": np.minimum}.get(self._measure.score_by, np.add)
            fold(self._score, score, out=self._score)

    def outcome(self, env: int, length: int, terminated: bool, lost: bool = False) -> Outcome:
        measure, failed = self._measure, bool(self._failed[env])
        streak = int(self._streak[env])
        run = {"any": int(self._longest[env]), "end": streak, "always": streak * (streak == length)}
        score = float(self._score[env]) / (length if measure.score_by == "mean" else 1)
        sound = not (failed or lost)
        return Outcome(
            length=length,
            success=run[measure.success_when] >= measure.hold and sound if measure.success else None,
            success_at_end=streak >= measure.hold and sound if measure.success else None,
            failed=failed if measure.fail else None,
            score=score if measure.score and not lost else None,
            native_return=float(self._native[env]),
            terminated=terminated,
            lost=lost,
        )

    def restart(self, ids: np.ndarray) -> None:
        self._streak[ids] = self._longest[ids] = self._failed[ids] = self._native[ids] = 0
        self._score[ids] = self._score_start


def summarise(outcomes: Sequence[Outcome]) -> Result:
    """Means over at least one episode. A mean that is not finite is unknown."""

    whole = [outcome for outcome in outcomes if not outcome.lost] or outcomes

    def mean(name: str, among: Sequence[Outcome] = whole) -> float | None:
        value = np.mean([np.nan if getattr(o, name) is None else getattr(o, name) for o in among])
        return float(value) if np.isfinite(value) else None

    score = mean("score")
    endings = [outcome.ending for outcome in outcomes]
    return Result(
        episodes=len(outcomes),
        success=mean("success", outcomes),
        success_at_end=mean("success_at_end", outcomes),
        score=score,
        score_sd=None if score is None else float(np.std([o.score or 0.0 for o in whole])),
        native_return=mean("native_return"),
        length=mean("length") or 0.0,
        endings={name: endings.count(name) / len(endings) for name in sorted(set(endings))},
        fail_rate=mean("failed"),
        lost=endings.count("lost"),
    )
