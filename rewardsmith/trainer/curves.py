"""Collecting the term and measure curves while a policy trains."""

import numpy as np

from ..data.episodes import Outcome, summarise
from ..data.metrics import CurvePoint, TermStats
from ..reward.program import Terms

# Steps held before they are folded into sums, so that memory does not grow with the budget.
_HELD = 256


class Curves:
    """Takes each step's terms and each finished episode; `point` sums up what came since the last one."""

    def __init__(self, num_envs: int) -> None:
        self._returns = np.zeros(num_envs)
        self._start_over()

    def add_step(self, terms: Terms, reward: np.ndarray) -> None:
        self._returns += reward
        self._held.append(terms)
        if len(self._held) == _HELD:
            self._fold()

    def add_episode(self, env: int, outcome: Outcome) -> None:
        self._episodes.append((outcome, self._returns[env]))
        self._returns[env] = 0.0

    def point(self, step: int) -> CurvePoint:
        self._fold()
        terms = {}
        for name, (total, squares, low, high) in self._sums.items():
            mean = total / self._count
            sd = 0.0 if low == high else max(squares / self._count - mean**2, 0.0) ** 0.5
            terms[name] = TermStats(mean, sd, low, high)
        outcomes, returns = [e[0] for e in self._episodes], [e[1] for e in self._episodes]
        self._start_over()
        if not outcomes:
            return CurvePoint(step, terms, None, None)
        return CurvePoint(step, terms, summarise(outcomes), float(np.mean(returns)))

    def _start_over(self) -> None:
        self._held: list[Terms] = []
        self._episodes: list[tuple[Outcome, float]] = []
        self._sums: dict[str, tuple[float, float, float, float]] = {}
        self._count = 0

    def _fold(self) -> None:
        absent = np.zeros_like(self._returns)
        for name in dict.fromkeys(name for terms in self._held for name in terms):
            values = np.concatenate([terms.get(name, absent) for terms in self._held])
            total, squares, low, high = self._sums.get(name, (0.0, 0.0, np.inf, -np.inf))
            self._sums[name] = (
                total + float(values.sum()),
                squares + float(values @ values),
                min(low, float(values.min())),
                max(high, float(values.max())),
            )
        self._count += len(self._held) * len(absent)
        self._held = []
