"""Terms that are made from demonstrations, once, before training."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...data.episodes import Episode
from ...reward.method_terms import network
from .network import fit, new_network, squared_error
from .part import Part

# An episode is matched to a demonstration at up to this many of its states.
PATH_STATES = 64
STAGES, STAGE_FEATURES, PREDICTOR_STEPS = 4, 32, 1500
# The least deviation of a feature within a stage, and of the predictor's error as a share of a usual change.
_LEAST_STAGE_SD, _LEAST_ERROR = 0.25, 0.2


def best_demonstrations(episodes: Sequence[Episode], count: int) -> list[Episode]:
    """The best of those that were played as the first was, which is without noise. If any succeeded, only those."""
    played = [episode for episode in episodes if episode.source == episodes[0].source and not episode.outcome.lost]
    good = [episode for episode in played if episode.outcome.merit[0]] or played
    return sorted(good, key=lambda episode: episode.outcome.merit, reverse=True)[:count]


def at_steps(x: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """A demonstration that has ended stays where it ended, so that getting there counts for the time that is left."""
    return x[np.minimum(steps, len(x) - 1)]


class Transport(Part):
    def begin(self, rng: np.random.Generator) -> None:
        horizon = self.setup.method.horizon
        stride = math.ceil(horizon / PATH_STATES)
        shown = [at_steps(x, np.arange(stride, horizon + stride, stride)) for x in self.setup.demonstrated()]
        self.learned.update(demonstrations=np.stack(shown), stride=np.array(stride))


class Stages(Part):
    """Each stage goes by the features that best tell it from the others. The first is the start, and is left out."""

    def begin(self, rng: np.random.Generator) -> None:
        shown = [at_steps(x, np.arange(self.setup.method.horizon + 1)) for x in self.setup.demonstrated()]
        count = min(STAGES, *map(len, shown))
        stage_of = np.concatenate([np.repeat(np.arange(count), np.diff(split(x, count))) for x in shown])
        x, means, precisions = np.concatenate(shown), list[np.ndarray](), list[np.ndarray]()
        for stage in range(1, count):
            inside, outside = x[stage_of == stage], x[stage_of != stage]
            telling = 5 * np.abs(inside.mean(axis=0) - outside.mean(axis=0)) - inside.std(axis=0) - outside.std(axis=0)
            kept = np.argsort(-telling, kind="stable")[: np.clip((telling > 0).sum(), 1, STAGE_FEATURES)]
            precision = np.zeros(x.shape[1])
            precision[kept] = np.maximum(inside.std(axis=0)[kept], _LEAST_STAGE_SD) ** -2 / len(kept)
            means, precisions = [*means, inside.mean(axis=0)], [*precisions, precision]
        self.learned.update(stage_means=np.array(means), stage_precisions=np.array(precisions))


def split(x: np.ndarray, count: int) -> list[int]:
    """The bounds of `count` stretches. Each split is the one that most lowers the variance within them."""
    sums = np.vstack([np.zeros(x.shape[1]), x.cumsum(axis=0)])

    def explained(start: int, end: int) -> float:
        return float(((sums[end] - sums[start]) ** 2).sum()) / (end - start)

    bounds = [0, len(x)]
    for _ in range(count - 1):
        gains = {
            at: explained(start, at) + explained(at, end) - explained(start, end)
            for start, end in pairwise(bounds)
            for at in range(start + 1, end)
        }
        bounds = sorted([*bounds, max(gains, key=gains.__getitem__)])
    return bounds


class Likelihood(Part):
    """A Gaussian predictor of how a demonstrated state changes in a step."""

    def begin(self, rng: np.random.Generator) -> None:
        shown = self.setup.demonstrated()
        before, changes = (
            np.concatenate(rows) for rows in ([x[:-1] for x in shown], [np.diff(x, axis=0) for x in shown])
        )
        scale = 1 / np.maximum(np.sqrt((changes**2).mean(axis=0)), 1e-3)
        self.learned.update(new_network("predictor", before.shape[1], before.shape[1], rng), change_scale=scale)
        fit(self.learned, "predictor", before, changes * scale, squared_error, PREDICTOR_STEPS, rng)
        errors = changes * scale - network(before, self.learned, "predictor")
        self.learned["predictor_precision"] = 1 / np.maximum((errors**2).mean(axis=0), _LEAST_ERROR**2)
