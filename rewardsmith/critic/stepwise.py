"""Whether two rewards pay the same at every stored step, to within the rounding of float32."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.episodes import Episode, rescore
from ..data.metrics import number
from ..errors import RewardFault
from ..reward.program import total
from ..reward.sandbox import GuardedReward
from ..reward.source import may_read
from ..task.settings import Task
from .native import native_rewards
from .returns import rescored, with_terms

_EPS = float(np.finfo(np.float32).eps)
_DRAWS = 6
# Rounding may move a reward by this share of its size, and tip this share of the steps over a threshold. More is a
# difference that training would see.
_MOST_ROUNDING = 1e-3


@dataclass(frozen=True)
class Place:
    """A step of a stored episode, counted from 1, and what the `first` and the `second` reward pay there."""

    play: str
    seed: int
    step: int
    first: float
    second: float


@dataclass(frozen=True)
class StepComparison:
    """`where` is the place of the `largest_difference`.

    Where the rewards are not `equal` but the first is `scale` times the second plus `offset`, those two are given.
    """

    equal: bool
    steps: int
    episodes: int
    differing_steps: int
    largest_difference: float
    where: Place
    scale: float | None
    offset: float | None

    def describe(self, first: str, second: str) -> str:
        """In a few sentences, with these names for the two rewards."""
        where, extent = self.where, f"{self.steps:,} steps of {self.episodes} stored episodes"
        if self.equal:
            return f"They are equal at all {extent}. The largest difference is {number(self.largest_difference)}."
        said = (
            f"They differ at {self.differing_steps:,} of {extent}. The largest difference is "
            f"{number(self.largest_difference)}, at step {where.step} of {where.play} play from seed {where.seed}, "
            f"where {first} pays {where.first:.7g} and {second} {where.second:.7g}."
        )
        if self.scale is None:
            return said
        times = "" if self.scale == 1 else f"{self.scale:.6g} times "
        plus = f" {'plus' if self.offset > 0 else 'minus'} {abs(self.offset):.6g}" if self.offset else ""
        return f"{said} At every step, {first} is {times}{second}{plus}."


class Payments:
    """What a `reward` pays on the episodes, or with None the env's own. `values` has all steps end to end."""

    def __init__(self, reward: GuardedReward | None, episodes: Sequence[Episode], task: Task) -> None:
        self._reward, self.episodes, self._task = reward, episodes, task
        recorded = [{"native": native_rewards([episode])} for episode in episodes]
        self.bank = rescored(reward, episodes, task) if reward else with_terms(episodes, recorded, task)
        self.terms = {name: np.concatenate([each.terms[name] for each in self.bank]) for name in self.bank[0].terms}
        self.values = total(self.terms)

    @cached_property
    def rounded(self) -> list[np.ndarray]:
        """The values again, a few times, with each field moved by as much as float32 may have rounded it."""
        reward, rng, draws = self._reward, np.random.default_rng(0), []
        real = [name for name in reward.reads if self.episodes[0].rows[name].dtype.kind == "f"] if reward else []
        for _ in range(_DRAWS if real else 0):
            assert reward
            moved = {name: self._moved(name, rng) for name in real}
            episodes = [
                replace(episode, rows=episode.rows | {name: rows[at] for name, rows in moved.items()})
                for at, episode in enumerate(self.episodes)
            ]
            with suppress(RewardFault):
                draws.append(np.concatenate([total(terms) for terms in rescore(reward, episodes, reward.reads)]))
        return draws

    @cached_property
    def slack(self) -> np.ndarray:
        """How far rounding could put each value off, in the arithmetic and in the fields."""
        size = np.abs(self.values)
        slack = _EPS * (4 * np.abs(list(self.terms.values())).sum(axis=0) + min(size.max(), 1.0))
        if not self.rounded:
            return slack
        moved = np.abs(np.array(self.rounded) - self.values).max(axis=0)
        return slack + np.minimum(3 * np.maximum(moved, np.median(moved)), _MOST_ROUNDING * (size + size.mean()))

    def place(self, step: int) -> tuple[Episode, int]:
        """The episode of an index into `values`, and its row there."""
        ends = np.cumsum([len(episode) for episode in self.episodes])
        at = int(np.searchsorted(ends, step, side="right"))
        return self.episodes[at], int(step - ends[at]) + len(self.episodes[at]) + 1

    def _moved(self, name: str, rng: np.random.Generator) -> list[np.ndarray]:
        values = self._column(name)
        # Whole numbers and simple fractions were not rounded, and no value leaves the range that was seen.
        inexact = np.isfinite(values) & (values * 1024 != np.rint(values * 1024))
        noise = _EPS * np.maximum(np.abs(values), self._size(name)) * rng.normal(size=values.shape)
        moved = np.clip(values + noise, np.fmin.reduce(values), np.fmax.reduce(values))
        return np.split(np.where(inexact, moved, values), np.cumsum([len(e) + 1 for e in self.episodes])[:-1])

    def _size(self, name: str) -> np.ndarray:
        """A field's usual size. A small difference of large fields has their rounding."""
        size = np.sqrt(np.mean(np.nan_to_num(self._column(name), posinf=0, neginf=0) ** 2, axis=0))
        expr = self._task.fields[name].expr if name in self._task.fields else None
        real = [other for other, rows in self.episodes[0].rows.items() if rows.dtype.kind == "f" and other != name]
        inputs = [self._column(other) for other in real if expr and may_read(expr, [other])]
        return np.maximum(size, max((np.abs(rows[np.isfinite(rows)]).mean() for rows in inputs), default=0.0))

    def _column(self, name: str) -> np.ndarray:
        return np.concatenate([episode.rows[name] for episode in self.episodes])


def differing(first: Payments, second: Payments) -> np.ndarray:
    """Flags the steps at which they differ by more than rounding."""
    if np.array_equal(first.values, second.values):
        return np.zeros(len(first.values), bool)
    slack = first.slack + second.slack
    differs = np.abs(first.values - second.values) > slack
    gaps = [*(draw - second.values for draw in first.rounded), *(draw - first.values for draw in second.rounded)]
    tipped = differs & np.any([np.abs(gap) <= slack for gap in gaps], axis=0)
    return differs & ~tipped if tipped.mean() <= _MOST_ROUNDING else differs


def compare_steps(first: Payments, second: Payments) -> StepComparison:
    differs, gaps = differing(first, second), np.abs(first.values - second.values)
    worst = int(np.argmax(gaps * differs if differs.any() else gaps))
    episode, step = first.place(worst)
    scale, offset = _scale_and_offset(first, second) if differs.any() else (None, None)
    return StepComparison(
        equal=not differs.any(),
        steps=len(gaps),
        episodes=len(first.episodes),
        differing_steps=int(differs.sum()),
        largest_difference=float(gaps[worst]),
        where=Place(episode.source, episode.seed, step, float(first.values[worst]), float(second.values[worst])),
        scale=scale,
        offset=offset,
    )


def _scale_and_offset(first: Payments, second: Payments) -> tuple[float | None, float | None]:
    """The simplest that fits: an offset, a scale, or both."""
    x, y = second.values, first.values
    fits = [(1.0, np.mean(y - x)), (x @ y / (x @ x or 1.0), 0.0)]
    fits += [tuple(np.polyfit(x, y, 1))] if np.ptp(x) > 0 and np.ptp(y) > 0 else []
    for scale, offset in fits:
        fitted, slack = scale * x + offset, first.slack + abs(scale) * second.slack
        # A change that is itself within rounding explains nothing.
        if scale and (np.abs(fitted - y) <= slack).all() and (np.abs(fitted - x) > slack).any():
            return float(f"{scale:.6g}"), float(f"{offset:.6g}")
    return None, None
