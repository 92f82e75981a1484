"""95% intervals for the mean result of training with a reward, from a few seeds.

Seeds that agree do not show that the next one will: a reward that fails outright on one seed in five gives three
successes half of the time. So these intervals allow for seeds of a kind that was not seen.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance, stdev

_Z = NormalDist().inv_cdf(0.975)


def t_quantile(freedom: float) -> float:
    """Half the width of Student's 95% interval, in standard errors."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def t_interval(values: Sequence[float]) -> list[float] | None:
    """Student's interval over seeds. One seed says nothing of how seeds differ."""
    if len(values) < 2:
        return None
    half = t_quantile(len(values) - 1) * stdev(values) / math.sqrt(len(values))
    return [fmean(values) - half, fmean(values) + half]


def wilson_interval(rate: float, count: float) -> list[float]:
    """Wilson's score interval for a share of `count` independent trials."""
    middle = rate + _Z**2 / (2 * count)
    half = _Z * math.sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    return [max(0.0, (middle - half) / (1 + _Z**2 / count)), min(1.0, (middle + half) / (1 + _Z**2 / count))]


def reach(distance: float, variance: float, count: float) -> float:
    """How far the true mean may lie towards a bound that is `distance` from the mean of `count` values.

    The hardest law with this mean and variance has two outcomes: the bound itself, or `top` away from it.

        top = distance + variance / distance,    share = distance / top,    reach = distance - top * least(share)

    `least` is the lower end of Wilson's interval for that share, or Clopper and Pearson's one-sided 95% bound if that
    is lower, as it is for a few values. So n equal values keep 0.05^(1/n) of their distance: 0.37 of it for three.
    """
    if distance <= 1e-12 * math.sqrt(variance):
        return 0.0
    from scipy.special import betaincinv

    top = distance + variance / distance
    share = distance / top
    exact = float(betaincinv(share * count, (1 - share) * count + 1, 0.05))
    return distance - top * min(exact, wilson_interval(share, count)[0])


def score_interval(values: Sequence[float], floor: float | None = None) -> list[float] | None:
    """Student's interval, lowered to allow for unseen seeds that learn nothing, and so score `floor`."""
    if (ends := t_interval(values)) is None or floor is None:
        return ends
    mean = fmean(values)
    return [min(ends[0], mean - reach(mean - floor, pvariance(values), len(values))), ends[1]]


def share_interval(mean: float, variance: float, count: float) -> list[float]:
    """For the mean of `count` values from 0 to 1, allowing for unseen ones at either end."""
    return [max(0.0, mean - reach(mean, variance, count)), min(1.0, mean + reach(1 - mean, variance, count))]


def success_interval(rates: Sequence[float], episodes: int) -> list[float] | None:
    """Allows for unseen seeds that never or always succeed. It is never narrower than the noise of `episodes`."""
    if len(rates) < 2:
        return None
    ends = (*share_interval(fmean(rates), pvariance(rates), len(rates)), *wilson_interval(fmean(rates), episodes))
    return [min(ends), max(ends)]
