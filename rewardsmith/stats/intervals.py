"""What a few seeds show: 95% intervals for their mean, and whether they did better than chance.

Seeds that agree do not show that the next one will: a reward that fails outright on one seed in five gives three
successes half of the time. So these intervals allow for seeds of a kind that was not seen.


A policy that learnt nothing still does something, and does the same in every episode, so no number of episodes shows
that the reward taught it. Untrained networks, each from its own seed, show what a seed gets by chance.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance, stdev

import numpy as np

from ..data.metrics import Difference, Result, TrainingLog, pool, pool_seeds
from .ranking import SIGNAL_Z, clearly_above, is_better, rate_lead, shows_signal

_Z = NormalDist().inv_cdf(0.975)
LEVEL = 0.01
# A seed is clearly good if it gets this share of the way from the median untrained network to the best tenth of them.
GOOD_SHARE = 0.9
# A network whose rate is this far below the seeds' ranks below them, whatever it scores.
_RATE_GAP = 0.2
_SHUFFLES = 20_000
# Seeds disagree if their mean's standard error is above this rate, or this share of the score's gain on random play.
UNSURE_RATE, UNSURE_SHARE = 0.05, 0.1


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
    From five values on, the truth can be missed on either side and confirmation looks more than once, so it is 97.5%.
    """
    if distance <= 1e-12 * math.sqrt(variance):
        return 0.0
    from scipy.special import betaincinv

    top = distance + variance / distance
    share = distance / top
    exact = float(betaincinv(share * count, (1 - share) * count + 1, 0.05 if count < 5 else 0.025))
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


def seeds_disagree(results: Sequence[Result], random: Result) -> bool:
    """Whether more seeds could well move their mean: its rate, or with no test of success its score."""
    if len(results) < 2:
        return False
    if stdev(result.rate for result in results) > UNSURE_RATE * math.sqrt(len(results)):
        return True
    scores = [result.score or 0.0 for result in results if result.success is None]
    gain = abs(fmean(scores) - (random.score or 0.0)) if scores else 0.0
    return bool(scores) and stdev(scores) >= UNSURE_SHARE * gain * math.sqrt(len(results))


def paired_differences(ours: Sequence[Result], theirs: Sequence[Result], random: Result) -> dict[str, Difference]:
    """For each measure and rule that both have. The results are of the same seeds, in the same order.

    The interval is Student's. That of a measure is widened to allow for unseen seeds of either reward.
    """
    figures, differences = [list(map(_figures, results)) for results in (ours, theirs)], {}
    for name in (name for name in figures[0][0] if all(name in each for side in figures for each in side)):
        first, second = ([each[name] for each in side] for side in figures)
        values = [own - other for own, other in zip(first, second, strict=True)]
        if (ends := t_interval(values)) and name == "score":
            own = (score_interval(side, random.score) or [] for side in (first, second))
            ends += newcombe_interval(fmean(first), fmean(second), *own)
        elif ends and name in ("success", "fail_rate"):
            own = (share_interval(fmean(side), pvariance(side), len(side)) for side in (first, second))
            ends = [*np.clip(ends, -1, 1).tolist(), *newcombe_interval(fmean(first), fmean(second), *own)]
        differences[name] = Difference(fmean(values), values, ends and [min(ends), max(ends)])
    return differences


def newcombe_interval(
    first: float, second: float, of_first: Sequence[float], of_second: Sequence[float]
) -> list[float]:
    """For the `first` rate less the `second`, from the interval of each."""
    return [
        first - second - math.hypot(first - of_first[0], of_second[1] - second),
        first - second + math.hypot(of_first[1] - first, second - of_second[0]),
    ]


def _figures(result: Result) -> dict[str, float]:
    every = {"success": result.success, "fail_rate": result.fail_rate, "score": result.score, **result.rules}
    return {name: value for name, value in every.items() if value is not None}


def beats_chance(seeds: Sequence[Result], random: Result, idle: Result, untrained: Sequence[Result]) -> bool:
    """Whether the policies of these `seeds` rank above both baselines, by more than untrained networks would."""
    whole = pool(seeds)
    if not shows_signal(whole, random, idle):
        return False
    each_shows = all(shows_signal(seed, random, idle) for seed in seeds)
    rates = np.array([network.rate for network in untrained])
    tests = []
    if all(clearly_above(_rate_only(whole), _rate_only(baseline)) for baseline in (random, idle)):
        tests.append(([seed.rate for seed in seeds], _denoised(rates, rates * (1 - rates), untrained)))
    if whole.score is not None and (scored := [network for network in untrained if network.score is not None]):
        variances = np.array([(network.score_sd or 0.0) ** 2 for network in scored])
        scores = _denoised(np.array([network.score for network in scored]), variances, scored)
        scores[[network.rate < whole.rate - _RATE_GAP for network in scored]] = scores.min()
        tests.append(([seed.score or 0.0 for seed in seeds], scores))
    return not tests or any(
        permutation_p(values, chance) <= LEVEL or (each_shows and min(values) >= _clearly_good(chance))
        for values, chance in tests
    )


def beats_on_seeds(ours: Sequence[Result], theirs: Sequence[Result]) -> bool:
    """Whether trainings are clearly above others on the whole, and above them on each seed.

    Where there is a test of success, a higher score does not count.
    """
    first, second = pool_seeds(ours), pool_seeds(theirs)
    if first.success is None:
        return clearly_above(first, second) and all(map(is_better, ours, theirs))
    return rate_lead(first, second) > SIGNAL_Z and all(a.rate > b.rate for a, b in zip(ours, theirs, strict=True))


def permutation_p(values: Sequence[float], chance: np.ndarray) -> float:
    """How often as many, drawn from `values` and `chance` together, add up to as much."""
    everyone = np.tile(np.concatenate([values, chance]), (_SHUFFLES, 1))
    totals = np.random.default_rng(0).permuted(everyone, axis=1)[:, : len(values)].sum(axis=1)
    return float(np.mean(totals >= math.fsum(values) - 1e-9 * np.ptp(everyone[0])))


def pays_alike(log: TrainingLog, horizon: int) -> bool:
    """Whether every episode of a training earned the same, so that nothing in its policy came from the reward.

    A constant does teach where episodes end early: it is then a bonus for staying alive, or a cost of time.
    """
    names = {name for point in log.curve for name in point.terms}
    ends = [{end for p in log.curve if (t := p.terms.get(name)) for end in (t.low, t.high)} for name in names]
    if any(len(values) > 1 for values in ends):
        return False
    episodes = [(point.result.length, point.own_return or 0.0) for point in log.curve if point.result]
    same_return = np.allclose([earned for _, earned in episodes], episodes[0][1] if episodes else 0.0, atol=0.0)
    return same_return and all(length == horizon or earned == 0 for length, earned in episodes)


def _clearly_good(chance: np.ndarray) -> float:
    median, top = np.quantile(chance, [0.5, 0.9])
    return float(median + GOOD_SHARE * (top - median))


def _rate_only(result: Result) -> Result:
    return Result(result.episodes, result.success, fail_rate=result.fail_rate)


def _denoised(means: np.ndarray, variances: np.ndarray, networks: Sequence[Result]) -> np.ndarray:
    """Each network plays only a few episodes. This takes their noise out of the spread between the networks."""
    noise = np.mean(variances / [max(network.episodes - 1, 1) for network in networks])
    if not noise:
        return means.astype(float)
    return means.mean() + (means - means.mean()) * math.sqrt(max(1 - noise / (means.var() or noise), 0.0))
