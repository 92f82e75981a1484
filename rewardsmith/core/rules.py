"""A person's remark as something that can be measured, and ranking by such rules."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from .results import Result, rank, shows_signal
from .wording import number

K = TypeVar("K")

# A rule cannot lift a policy that has less than this share of the best one's success, or of its gain in score.
ACHIEVING_SHARE = 0.5


@dataclass(frozen=True)
class Rule:
    """`value` is an expression over `s` and `prev`, folded over an episode `by` and averaged over episodes.

    With a bound it is a requirement. With `better` it is a measure.
    """

    value: str
    by: Literal["mean", "sum", "last", "max", "min"] = "mean"
    at_most: float | None = None
    at_least: float | None = None
    better: Literal["lower", "higher"] | None = None

    @property
    def source(self) -> str:
        """The value as a reward of one term, which is how it is checked and run."""
        return f"def reward(s, prev):\n    return ({self.value}\n)"

    @property
    def key(self) -> str:
        """Rules that differ only in what they ask of the value share it."""
        return "rule-" + hashlib.sha256(ascii([self.value, self.by]).encode()).hexdigest()[:10]

    def shortfall(self, value: float | None) -> float:
        """How far `value` is outside the bounds, as a share of the bound. An unknown value is the farthest."""
        if value is None:
            return 1e9
        bounds = ((self.at_most, 1.0), (self.at_least, -1.0))
        return sum(max(side * (value - end), 0.0) / (abs(end) or 1.0) for end, side in bounds if end is not None)

    def __str__(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        asked = [f"must be {words} {number(end)}" for words, end in bounds if end is not None]
        asked += [f"is better {self.better}"] if self.better else []
        return f"the {self.by} of `{' '.join(self.value.split())}` over an episode {' and '.join(asked)}"


def rank_by_rules(
    results: Mapping[K, Result],
    rules: Sequence[Rule],
    values: Mapping[K, Sequence[float | None]],
    baselines: tuple[Result, Result],
) -> list[K]:
    """Best first: those that achieve the task and meet every requirement, then the others that achieve it.

    Success ranks within each group. Where it ties, the rules take the place of the score.
    """
    if not rules:
        return rank(results)
    achieving = _achieving(results, *baselines)
    short = {key: sum(map(Rule.shortfall, rules, values[key])) for key in achieving}
    meeting = {key: results[key] for key in achieving if not short[key]}
    if any(rule.better for rule in rules):
        meeting = {key: replace(meeting[key], score=_places(key, list(meeting), rules, values)) for key in meeting}
    missing = {key: replace(results[key], score=-short[key]) for key in achieving if short[key]}
    return rank(meeting) + rank(missing) + rank({key: r for key, r in results.items() if key not in short})


def _achieving(results: Mapping[K, Result], random: Result, idle: Result) -> list[K]:
    if random.success is None and random.score is None:
        return list(results)
    learnt = {key: result for key, result in results.items() if shows_signal(result, random, idle)}
    gains = {key: result.rate - random.rate for key, result in learnt.items()}
    if max(gains.values(), default=0.0) <= 0:
        gains = {key: (result.score or 0.0) - (random.score or 0.0) for key, result in learnt.items()}
    best = max(gains.values(), default=0.0)
    return [key for key, gain in gains.items() if gain >= ACHIEVING_SHARE * best]


def _places(key: K, among: Sequence[K], rules: Sequence[Rule], values: Mapping[K, Sequence[float | None]]) -> float:
    """How many others it beats, added up over the measures. Their units do not compare, but places do."""
    sides = [{"lower": -1, "higher": 1, None: 0}[rule.better] for rule in rules]
    pairs = (zip(sides, values[key], values[other], strict=True) for other in among)
    return float(sum(side * ((own or 0.0) - (theirs or 0.0)) > 0 for each in pairs for side, own, theirs in each))
