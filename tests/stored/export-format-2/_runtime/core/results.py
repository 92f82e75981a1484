"""Comparing policies by the measures, with the noise of evaluation taken into account."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean, variance
from typing import Any, TypeVar

K = TypeVar("K")

# One-sided normal quantiles: 95% to break a tie in success, 99% to claim that something was learnt.
TIE_Z = 1.645
SIGNAL_Z = 2.326


@dataclass(frozen=True)
class Result:
    """Means over some episodes of one policy. `endings` gives the share of each way of ending.

    `lost` of the episodes ended in an exception of the env's. They count as not succeeding, and in no other mean.
    Where several seeds disagree, their rate is only as sure as that of `effective_episodes` independent ones.
    """

    episodes: int
    success: float | None = None
    success_at_end: float | None = None
    score: float | None = None
    score_sd: float | None = None
    native_return: float | None = None
    length: float = 0.0
    endings: dict[str, float] = field(default_factory=dict)
    fail_rate: float | None = None
    lost: int = 0
    effective_episodes: float | None = None

    def __post_init__(self) -> None:
        # NaN compares false with everything, so it would rank wherever it happened to stand.
        for name in ("success", "success_at_end", "score", "score_sd", "native_return"):
            if (value := getattr(self, name)) is not None and not math.isfinite(value):
                object.__setattr__(self, name, None)
        # Runs of formats 1 and 2 store the rate only among the endings.
        if self.fail_rate is None:
            object.__setattr__(self, "fail_rate", self.endings.get("failed"))

    @property
    def rate(self) -> float:
        """What ranks first: the share of episodes that succeed or, with no test of success, that do not fail."""
        return 1.0 - (self.fail_rate or 0.0) if self.success is None else self.success

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def rate_lead(a: Result, b: Result) -> float:
    """By how many standard errors the `rate` of `a` is above that of `b` (the pooled two-proportion test)."""
    if (a.success is None) != (b.success is None) or a.rate == b.rate:
        return 0.0
    count_a, count_b = (result.effective_episodes or result.episodes for result in (a, b))
    pooled = (a.rate * count_a + b.rate * count_b) / (count_a + count_b)
    return (a.rate - b.rate) / math.sqrt(pooled * (1 - pooled) * (1 / count_a + 1 / count_b))


def score_lead(a: Result, b: Result) -> float:
    """By how many standard errors `a` scores higher than `b` (Welch's statistic)."""
    if a.score is None or b.score is None or math.isclose(a.score, b.score, abs_tol=1e-12):
        return 0.0
    error = math.sqrt(sum((r.score_sd or 0.0) ** 2 / max(r.episodes - 1, 1) for r in (a, b)))
    return (a.score - b.score) / error if error else math.copysign(math.inf, a.score - b.score)


def rank(results: Mapping[K, Result]) -> list[K]:
    """Best first: by `rate`, and by score among those whose rate is within noise of the best left.

    What is unknown comes after what is known. Exact ties keep the order given.
    """
    left, order = dict(results), []
    while left:
        known = {key: result for key, result in left.items() if result.success is not None} or left
        leader = max(known.values(), key=lambda result: result.rate)
        tied = [key for key, result in known.items() if rate_lead(leader, result) < TIE_Z]
        order.append(max(tied, key=lambda key: standing(left[key])))
        del left[order[-1]]
    return order


def standing(result: Result) -> tuple[float, float]:
    """The order within a tie. Results with equal standing cannot be told apart."""
    return -math.inf if result.score is None else result.score, result.rate


def clearly_above(a: Result, b: Result) -> bool:
    """Whether `a` ranks above `b` by more than the noise of their episodes."""
    lead = rate_lead(a, b)
    return lead > SIGNAL_Z or (lead > -TIE_Z and score_lead(a, b) > SIGNAL_Z)


def shows_signal(result: Result, random: Result, idle: Result) -> bool:
    """Whether a policy ranks clearly above both random play and doing nothing."""
    return clearly_above(result, random) and clearly_above(result, idle)


def pool(results: Sequence[Result]) -> Result:
    """All the episodes of several evaluations as one, in which each evaluation has the same weight."""

    def mean(name: str) -> float | None:
        values = [getattr(result, name) for result in results]
        return None if None in values else fmean(values)

    score, spread = mean("score"), None
    if score is not None:
        spread = math.sqrt(fmean((r.score_sd or 0.0) ** 2 + ((r.score or 0.0) - score) ** 2 for r in results))
    names = sorted({name for result in results for name in result.endings})
    return Result(
        episodes=sum(result.episodes for result in results),
        success=mean("success"),
        success_at_end=mean("success_at_end"),
        score=score,
        score_sd=spread,
        native_return=mean("native_return"),
        length=mean("length") or 0.0,
        endings={name: fmean(result.endings.get(name, 0.0) for result in results) for name in names},
        fail_rate=mean("fail_rate"),
        lost=sum(result.lost for result in results),
    )


def pool_seeds(results: Sequence[Result]) -> Result:
    """As `pool`, for policies from different seeds, whose episodes are not independent of one another."""
    whole = pool(results)
    between = variance([result.rate for result in results]) / len(results) if len(results) > 1 else 0.0
    if not between:
        return whole
    return replace(whole, effective_episodes=min(whole.rate * (1 - whole.rate) / between, whole.episodes))
