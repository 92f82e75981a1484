"""Comparing policies by the measures, with the noise of evaluation taken into account."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, TypeVar

K = TypeVar("K")

# One-sided normal quantiles: 95% to break a tie in success, 99% to claim that something was learnt.
TIE_Z = 1.645
SIGNAL_Z = 2.326


@dataclass(frozen=True)
class Result:
    """Means over some episodes of one policy. `endings` gives the share of each way of ending."""

    episodes: int
    success: float | None = None
    success_at_end: float | None = None
    score: float | None = None
    score_sd: float | None = None
    native_return: float | None = None
    length: float = 0.0
    endings: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # NaN compares false with everything, so it would rank wherever it happened to stand.
        for name in ("success", "success_at_end", "score", "score_sd", "native_return"):
            if (value := getattr(self, name)) is not None and not math.isfinite(value):
                object.__setattr__(self, name, None)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def success_lead(a: Result, b: Result) -> float:
    """By how many standard errors `a` succeeds more often than `b` (the pooled two-proportion test)."""
    if a.success is None or b.success is None or a.success == b.success:
        return 0.0
    pooled = (a.success * a.episodes + b.success * b.episodes) / (a.episodes + b.episodes)
    return (a.success - b.success) / math.sqrt(pooled * (1 - pooled) * (1 / a.episodes + 1 / b.episodes))


def score_lead(a: Result, b: Result) -> float:
    """By how many standard errors `a` scores higher than `b` (Welch's statistic)."""
    if a.score is None or b.score is None or math.isclose(a.score, b.score, abs_tol=1e-12):
        return 0.0
    error = math.sqrt(sum((r.score_sd or 0.0) ** 2 / max(r.episodes - 1, 1) for r in (a, b)))
    return (a.score - b.score) / error if error else math.copysign(math.inf, a.score - b.score)


def rank(results: Mapping[K, Result]) -> list[K]:
    """Best first: by success, and by score among those whose success is within noise of the best left.

    What is unknown comes after what is known. Exact ties keep the order given.
    """
    left, order = dict(results), []
    while left:
        known = {key: result for key, result in left.items() if result.success is not None} or left
        leader = max(known.values(), key=lambda result: result.success or 0.0)
        tied = [key for key, result in known.items() if success_lead(leader, result) < TIE_Z]
        order.append(max(tied, key=lambda key: standing(left[key])))
        del left[order[-1]]
    return order


def standing(result: Result) -> tuple[float, float]:
    """The order within a tie. Results with equal standing cannot be told apart."""
    return -math.inf if result.score is None else result.score, result.success or 0.0


def shows_signal(result: Result, random: Result, idle: Result) -> bool:
    """Whether a policy clearly beats random play.

    A higher score alone must beat doing nothing too, which is what an untrained policy does.
    """
    if success_lead(result, random) > SIGNAL_Z:
        return True
    return all(score_lead(result, baseline) > SIGNAL_Z for baseline in (random, idle))


def pool(results: Sequence[Result]) -> Result:
    """All the episodes of several equally large evaluations as one."""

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
    )
