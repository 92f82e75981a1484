"""What the bank's episodes are worth under a reward, and which of them the measures clearly prefer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.episodes import Episode
from ..core.reward import Terms, total
from ..core.wording import number

# Episodes that some policy really played by its own lights, as opposed to alternatives built to test a reward.
_NATURAL = ("random", "idle", "held", "explored", "quick", "late", "retreating", "policy")

# A success is taken to be within reach in this share of the 1 / (1 - gamma) steps that discounting looks ahead.
PROMPT = 0.5


@dataclass(frozen=True, eq=False)
class Valued:
    """An episode with the terms that a reward pays in it."""

    episode: Episode
    paid: Terms
    gamma: float
    horizon: int

    @property
    def natural(self) -> bool:
        return self.episode.source.split()[0] in _NATURAL

    @cached_property
    def rewards(self) -> np.ndarray:
        return total(self.paid)

    @cached_property
    def _incomes(self) -> dict[str, float]:
        """Each term's late mean per step, or 0 unless the total is steady: a passing gain is not an income."""
        last = max(len(self.episode) - 1, 1)
        half, quarter = last // 2, 3 * last // 4
        spans = [slice(half, last), slice(half, max(quarter, half + 1)), slice(quarter, last)]
        means, late = np.array([self.rewards[span].mean() for span in spans]), self.rewards[spans[0]]
        steady = means.min() * means.max() > 0 and abs(late.mean()) > 2 * late.std() / np.sqrt(len(late))
        weakest = spans[np.abs(means).argmin()]
        return {name: float(paid[weakest].mean()) * steady for name, paid in self.paid.items()}

    @property
    def rate(self) -> float:
        """What it goes on earning per step."""
        return float(sum(self._incomes.values()))

    @cached_property
    def parts(self) -> dict[str, float]:
        """Each term's return as training sees it: discounted, and going on past a time limit."""
        weights = self.gamma ** np.arange(len(self.episode))
        beyond = 0.0 if self.episode.outcome.terminated else self._flow(len(self.episode))
        return {name: float(paid @ weights + beyond * self._incomes[name]) for name, paid in self.paid.items()}

    @property
    def value(self) -> float:
        return sum(self.parts.values())

    @cached_property
    def hope(self) -> float:
        """Its value, or if that is more, the value of arriving promptly and keeping up what it achieved.

        Explored play is clumsy: it arrives late and drifts off, or runs and then falls. A trained policy would not.
        """
        episode, rewards = self.episode, self.rewards
        if not episode.outcome.success:
            return max(self.value, float(rewards[: max(len(rewards) - 1, 1)].mean()) * self._flow(0))
        there = np.flatnonzero(episode.rows["success"][1:])
        prompt = round(PROMPT / (1 - self.gamma)) if self.gamma < 1 else len(episode)
        if episode.outcome.terminated and there[-1] == len(episode) - 1 and len(there) < max(len(episode) // 2, 2):
            sooner = self.gamma ** min(there[-1], prompt) - self.gamma ** there[-1]
            return self.value + max(float(rewards[-1]), 0.0) * sooner
        arrival = min(there[0], prompt)
        on_the_way = np.append(rewards[:arrival], rewards[there[0]]) @ self.gamma ** np.arange(arrival + 1)
        staying = float(np.percentile(rewards[there[1:] if len(there) > 1 else there], 75))
        return max(self.value, float(on_the_way) + staying * self._flow(arrival + 1))

    def _flow(self, start: int) -> float:
        """The worth of 1 at every step from `start` on. What a short episode shows is trusted for one more horizon."""
        beyond = min(self.gamma**self.horizon / (1 - self.gamma), self.horizon) if self.gamma < 1 else self.horizon
        return float((self.gamma ** np.arange(start, self.horizon)).sum()) + beyond

    def __str__(self) -> str:
        outcome = self.episode.outcome
        score = "" if outcome.score is None else f", score {number(outcome.score)}"
        terms = sorted(self.parts.items(), key=lambda part: -abs(part[1]))[:4]
        return (
            f"{self.episode.source} (seed {self.episode.seed}; {outcome.ending} after {outcome.length} steps{score}) "
            f"earns {number(self.value)}: " + ", ".join(f"`{name}` {number(value)}" for name, value in terms)
        )


@dataclass(frozen=True)
class Contrast:
    """Episodes that the measures clearly prefer, and those that they clearly do not. `solved`: the first succeed."""

    good: list[Valued]
    poor: list[Valued]
    solved: bool


def contrast(bank: Sequence[Valued], margin: float) -> Contrast:
    """By success where any episode has it. Else by score, if the best is more than `margin` above passive play."""
    if good := [valued for valued in bank if valued.episode.outcome.success]:
        return Contrast(good, [valued for valued in bank if not valued.episode.outcome.success], solved=True)
    scores = {valued: score for valued in bank if np.isfinite(score := valued.episode.outcome.merit[1])}
    passive = [score for valued, score in scores.items() if valued.episode.source in ("idle", "standing")]
    floor = np.median(passive) if passive else np.inf
    earned = {v: score for v, score in scores.items() if v.natural and not v.episode.outcome.score_is_void}
    lead = max(earned.values(), default=-np.inf) - floor
    if not lead > margin:
        return Contrast([], [], solved=False)
    good = [valued for valued, score in earned.items() if score >= floor + 0.5 * lead]
    return Contrast(good, [valued for valued, score in scores.items() if score <= floor + 0.25 * lead], solved=False)


def direct(good: Sequence[Valued]) -> list[Valued]:
    """Those that do not dawdle. A success that loiters first would hide that loitering pays."""
    arrivals = [np.argmax(v.episode.rows["success"]) if v.episode.outcome.success else 0 for v in good]
    return [valued for valued, arrival in zip(good, arrivals, strict=True) if arrival <= 1.25 * min(arrivals) + 1]


def culprit(winner: Valued, loser: Valued) -> str:
    """The term that does most to put `winner` ahead."""
    return max(winner.parts, key=lambda name: winner.parts[name] - loser.parts.get(name, 0.0))
