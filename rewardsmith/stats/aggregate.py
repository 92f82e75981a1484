"""Comparing arms over several tasks, from a few runs of each: interquartile mean and probability of improvement.

The usual percentile bootstrap is too narrow at 3 runs a task, so ours is wider; `benchmarks/coverage.py` measures both.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from .intervals import share_interval, t_quantile

RESAMPLES = 1000
# Stands for the ratio to a gap of zero. Unlike infinity, it can be trimmed by giving it no weight.
_HUGE = 1e15


@dataclass(frozen=True)
class Estimate:
    """`interval` is at 95%, and None where the runs cannot give one."""

    value: float
    interval: list[float] | None


@dataclass(frozen=True)
class Runs:
    """One arm's results on one task. `floor` is that of a run that learns nothing, and `ceiling` the most possible.

    With the results of both baselines, all of these count as human-normalised.
    """

    values: Sequence[float]
    floor: float | None = None
    ceiling: float | None = None
    native: Sequence[float] = ()
    sparse: Sequence[float] = ()


def normalised(method: float, native: float | None, sparse: float | None) -> float | None:
    """Eureka's human-normalised score, (method - sparse) / |native - sparse|. None where there is no gap."""
    if native is None or sparse is None or math.isclose(native, sparse, abs_tol=1e-12):
        return None
    return (method - sparse) / abs(native - sparse)


def interquartile_mean(tasks: Sequence[Sequence[float]]) -> float:
    """The mean of all N runs, less the lowest and the highest floor(N / 4).

    Where tasks have unequal numbers of runs, each task still has the same weight.
    """
    values, counts = np.concatenate(tasks), [len(task) for task in tasks]
    return float(_trimmed_mean(values[None], _weights(counts)[None], len(values) // 4 / len(values))[0])


def iqm_estimate(tasks: Sequence[Runs], seed: int = 0) -> Estimate:
    """The interquartile mean, with a stratified bootstrap interval that is corrected for few runs.

    Each resample draws n - 1 of a task's n runs, which makes its variance unbiased (Rao and Wu). The interval is the
    hull of two: the estimate +- t standard errors, and the percentiles with one more run, which is at the floor for
    the lower end and at the ceiling for the upper (as in Gaffke's bound for a mean). Baselines are resampled too.
    """
    scaled = [_scaled(np.array(task.values, float), *_scale(task)) for task in tasks]
    value = interquartile_mean([list(values) for values in scaled])
    if any(len(runs) == 1 for task in tasks for runs in (task.values, task.native, task.sparse)):
        return Estimate(value, None)
    rng, counts = np.random.default_rng(seed), [len(task.values) for task in tasks]
    draws, floors, ceilings = (np.hstack(part) for part in zip(*(_resample(task, rng) for task in tasks), strict=True))
    weights = np.broadcast_to(_weights([count - 1 for count in counts]), draws.shape)
    plain = _trimmed_mean(draws, weights, 0.25)
    # Baselines that nearly tie in a few resamples would otherwise make up all of the spread.
    error = float(np.clip(plain, *np.quantile(plain, [0.005, 0.995])).std())
    half = t_quantile(_degrees_of_freedom(_variances(tasks, scaled))) * error
    share = rng.beta(1, sum(counts), (RESAMPLES, 1))
    low = min(value - half, np.quantile(_with_unseen(draws, weights, floors, share), 0.025))
    high = max(value + half, np.quantile(_with_unseen(draws, weights, ceilings, share), 0.975))
    if high - low > math.sqrt(_HUGE) * (1 + abs(value)):
        return Estimate(value, None)
    return Estimate(value, [float(low), float(high)])


def pairs_won(first: Sequence[float], second: Sequence[float]) -> np.ndarray:
    """Shape (first, second): 1 where the first is higher, 0 where it is lower, and 0.5 for a tie."""
    return (np.sign(np.subtract.outer(first, second)) + 1) / 2


def probability_of_improvement(wins: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run of the first arm beats one of the second, from each task's `pairs_won`.

        P = mean over tasks of (pairs won + pairs tied / 2) / pairs

    Its variance is DeLong's, the closed form of the stratified bootstrap's. The interval is made as a success
    rate's is, to allow for unseen runs that always lose or always win.
    """
    value = fmean(float(won.mean()) for won in wins)
    if min(min(won.shape) for won in wins) < 2:
        return Estimate(value, None)
    placements = [won.mean(axis) for won in wins for axis in (0, 1)]
    variance = sum(float(each.var(ddof=1)) / len(each) for each in placements) / len(wins) ** 2
    count = len(wins) ** 2 / sum(1 / min(won.shape) for won in wins)
    return Estimate(value, share_interval(value, min(variance * count, value * (1 - value)), count))


def _weights(counts: Sequence[int]) -> np.ndarray:
    return np.repeat(1 / (len(counts) * np.array(counts)), counts)


def _trimmed_mean(values: np.ndarray, weights: np.ndarray, trim: float) -> np.ndarray:
    """Each row's weighted mean, less the share `trim` of its weight at either end."""
    order = np.argsort(values, axis=1)
    edges = np.clip(np.cumsum(np.take_along_axis(weights, order, axis=1), axis=1), trim, 1 - trim)
    kept = np.diff(edges, axis=1, prepend=trim)
    # Rounding leaves a sliver of weight on a value that should have none.
    kept[kept < 1e-12] = 0.0
    return (kept * np.take_along_axis(values, order, axis=1)).sum(axis=1) / kept.sum(axis=1)


def _scale(task: Runs) -> tuple[float, float]:
    """What counts as 0, and the size of 1."""
    return (fmean(task.sparse), abs(fmean(task.native) - fmean(task.sparse))) if len(task.native) else (0.0, 1.0)


def _scaled(values: np.ndarray, zero: np.ndarray | float, unit: np.ndarray | float) -> np.ndarray:
    return (values - zero) / np.maximum(unit, 1 / _HUGE)


def _resample(task: Runs, rng: np.random.Generator) -> list[np.ndarray]:
    """One row for each resample of the runs, the floor and the ceiling. A missing bound is the furthest run."""

    def draw(values: Sequence[float]) -> np.ndarray:
        return rng.choice(np.array(values, float), (RESAMPLES, len(values) - 1))

    zero, unit = np.zeros((RESAMPLES, 1)), np.ones((RESAMPLES, 1))
    if len(task.native):
        zero = draw(task.sparse).mean(axis=1, keepdims=True)
        unit = np.abs(draw(task.native).mean(axis=1, keepdims=True) - zero)
    known = [*task.values, *(bound for bound in (task.floor, task.ceiling) if bound is not None)]
    return [_scaled(part, zero, unit) for part in (draw(task.values), np.array(min(known)), np.array(max(known)))]


def _with_unseen(draws: np.ndarray, weights: np.ndarray, bounds: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Each resample's interquartile mean, once the tasks' bounds have been given `share` of the weight."""
    given = np.broadcast_to(share / bounds.shape[1], bounds.shape)
    return _trimmed_mean(np.hstack([draws, bounds]), np.hstack([weights * (1 - share), given]), 0.25)


def _variances(tasks: Sequence[Runs], scaled: Sequence[np.ndarray]) -> Iterator[tuple[float, int]]:
    """Each sample's part in the variance of the interquartile mean, up to a factor, and its degrees of freedom.

    An arm's is that of its winsorised mean. A baseline's goes by how far its mean moves the normalised score.
    """
    low, high = np.quantile(np.concatenate(scaled), [0.25, 0.75])
    for task, values in zip(tasks, scaled, strict=True):
        samples = [np.clip(values, low, high)]
        if len(task.native):
            score, gap = samples[0].mean(), fmean(task.native) - fmean(task.sparse)
            samples += [np.multiply(task.native, score / gap), np.multiply(task.sparse, score / gap - 1 / abs(gap))]
        yield from ((float(sample.var(ddof=1)) / len(sample), len(sample) - 1) for sample in samples)


def _degrees_of_freedom(parts: Iterable[tuple[float, int]]) -> float:
    """Welch and Satterthwaite's degrees of freedom for a sum of estimated variances."""
    variances, freedoms = np.array(list(parts)).T
    if not variances.any():
        return float(freedoms.sum())
    return float(1 / ((variances / variances.sum()) ** 2 / freedoms).sum())
