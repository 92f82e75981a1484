"""95% intervals for the mean result of training with a reward, from a few seeds."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

_Z = NormalDist().inv_cdf(0.975)


def t_interval(values: Sequence[float]) -> list[float] | None:
    """Student's interval over seeds. One seed says nothing of how seeds differ."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return [fmean(values) - half, fmean(values) + half]


def wilson_interval(rate: float, count: int) -> list[float]:
    """Wilson's score interval for a share of `count` independent trials."""
    middle = rate + _Z**2 / (2 * count)
    half = _Z * math.sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    return [max(0.0, (middle - half) / (1 + _Z**2 / count)), min(1.0, (middle + half) / (1 + _Z**2 / count))]


def success_interval(rates: Sequence[float], episodes: int) -> list[float] | None:
    """Student's interval over seeds, but never narrower than the noise of `episodes` episodes in all."""
    if (over_seeds := t_interval(rates)) is None:
        return None
    over_episodes = wilson_interval(fmean(rates), episodes)
    ends = (*over_seeds, *over_episodes, fmean(rates))
    return [max(0.0, min(ends)), min(1.0, max(ends))]
