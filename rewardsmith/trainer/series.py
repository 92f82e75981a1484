"""An episode's terms and fields as short series, for plots beside its video."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.episodes import Episode, rescore
from ..core.findings import RewardFault
from ..core.guarded import GuardedReward
from ..core.reward import Terms

MOST_SAMPLES = 300
MOST_FIELDS = 12
# One long vector must not crowd out the fields after it.
FIRST_ENTRIES = 3
_DULL = {"step", "horizon", "dt", "terminated", "truncated"}


def series_of(episode: Episode, source: str | None, named: Sequence[str], beat: Callable[[], None]) -> dict[str, Any]:
    """The `steps`, `terms` and `fields` of a clip. `named` are the user's own fields."""
    steps = np.unique(np.linspace(1, len(episode), MOST_SAMPLES).round().astype(int))
    terms, reads = _paid(episode, source, beat)
    # A term is averaged since the sample before, or a bonus that is paid once would fall between two.
    starts = np.append(0, steps[:-1])
    means = {name: np.add.reduceat(values, starts) / (steps - starts) for name, values in terms.items()}
    fields = _scalars(episode, [*named, *reads, *episode.rows])
    return {
        "steps": steps.tolist(),
        "terms": {name: list(map(short, values)) for name, values in means.items()},
        "fields": {name: list(map(short, values[steps])) for name, values in fields.items()},
    }


def short(value: float | None) -> float | None:
    """Five significant digits. JSON has no NaN or infinity."""
    return float(f"{float(value):.5g}") if value is not None and math.isfinite(value) else None


def _paid(episode: Episode, source: str | None, beat: Callable[[], None]) -> tuple[Terms, list[str]]:
    """The reward's terms and the fields that it reads. A reward that breaks here still gets its video."""
    if source is None:
        return {}, []
    try:
        reward = GuardedReward(source, list(episode.rows))
        return rescore(reward, [episode], reward.reads, beat)[0], reward.reads
    except RewardFault:
        return {}, []


def _scalars(episode: Episode, names: Sequence[str]) -> dict[str, np.ndarray]:
    first: dict[str, np.ndarray] = {}
    later: dict[str, np.ndarray] = {}
    for name in (name for name in dict.fromkeys(names) if name in episode.rows and name not in _DULL):
        rows = episode.rows[name]
        if rows.ndim == 1:
            first[name] = rows
        for at in range(min(rows.shape[1], MOST_FIELDS) if rows.ndim == 2 else 0):
            (first if at < FIRST_ENTRIES else later)[f"{name}[{at}]"] = rows[:, at]
    return dict(list({**first, **later}.items())[:MOST_FIELDS])
