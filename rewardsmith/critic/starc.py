"""How far apart two rewards' objectives are: the STARC distance."""

from collections.abc import Sequence

import numpy as np

from ..core.episodes import Episode
from .valued import Valued

FEATURES = 256
DISAGREEMENTS = 3
_MOST_INPUTS = 128
_NOT_STATE = {"action", "step", "horizon", "dt", "terminated", "truncated"}


def starc_distance(episodes: Sequence[Episode], rewards: np.ndarray, gamma: float) -> float | None:
    """From 0 (the same objective) to 2 (opposite), for two rewards' values at each step, shape (steps, 2).

    Each becomes R + gamma V(s') - V(s), which removes shaping, with V the value under the play in `episodes`,
    fitted by least-squares temporal differences. Both are then scaled to length 1. None if one is only shaping.
    """
    features, ends = _features(episodes), np.cumsum([len(episode) + 1 for episode in episodes])
    over = np.concatenate([episode.rows["terminated"][1:] for episode in episodes])
    before, after = np.delete(features, ends - 1, axis=0), np.delete(features, np.append(0, ends[:-1]), axis=0)
    change = gamma * after * ~over[:, None] - before
    weights = np.linalg.lstsq(-before.T @ change, before.T @ rewards, rcond=1e-10)[0]
    canonical = rewards + change @ weights
    lengths = np.linalg.norm(canonical, axis=0)
    if (lengths <= 1e-6 * np.linalg.norm(rewards, axis=0)).any():
        return None
    return float(np.linalg.norm(canonical[:, 0] / lengths[0] - canonical[:, 1] / lengths[1]))


def disagreements(first: Sequence[Valued], second: Sequence[Valued]) -> list[dict[str, object]]:
    """The episodes, each of another kind, whose places in the two rankings differ most."""
    values = np.array([[valued.value for valued in side] for side in (first, second)])
    # The share of episodes that earn less, with ties counting half.
    places = (np.sign(np.round(values[:, :, None] - values[:, None, :], 9)).mean(axis=2) + 1) / 2
    gaps = np.abs(places[0] - places[1])
    kinds: dict[tuple[str, str], int] = {}
    for at in np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)]:
        kinds.setdefault((first[at].episode.source, first[at].episode.outcome.ending), at)
    return [
        {"first": str(first[at]), "second": str(second[at]), "places": places[:, at].tolist()}
        for at in list(kinds.values())[:DISAGREEMENTS]
    ]


def _features(episodes: Sequence[Episode]) -> np.ndarray:
    """A constant, the state's numbers, and random Fourier features of them, for every row."""
    names = [name for name in episodes[0].rows if name not in _NOT_STATE]
    columns = [np.concatenate([e.rows[name].reshape(len(e) + 1, -1) for e in episodes]) for name in names]
    x = np.nan_to_num(
        np.concatenate([np.zeros((len(episodes) + sum(map(len, episodes)), 1)), *columns], axis=1), posinf=0, neginf=0
    )
    x = x[:, x.std(axis=0) > 0][:, :_MOST_INPUTS]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    rng = np.random.default_rng(0)
    # Each wave follows only a few entries, as the potentials that people write do.
    waves = rng.normal(size=(x.shape[1], FEATURES)) * (rng.random((x.shape[1], FEATURES)) < 2 / max(x.shape[1], 2))
    return np.concatenate([np.ones((len(x), 1)), x, np.cos(x @ waves + rng.uniform(0, 2 * np.pi, FEATURES))], axis=1)
