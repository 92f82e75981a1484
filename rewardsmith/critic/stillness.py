"""What a reward would pay if nothing moved, which tells pay for being somewhere from pay for moving."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..data.description import COMMON_FIELDS
from ..data.episodes import Episode, evenly, rescore
from ..reward.program import Terms
from ..reward.sandbox import GuardedReward
from ..status import heartbeat

# A rate is explained this well by the changes of this many other entries.
_EXPLAINED, _PREDICTORS = 0.7, 3
_MOST_ROWS, _MOST_COLUMNS = 2000, 600
# An event is seldom on, and seldom at two steps in a row.
_SELDOM = 0.2
# Enough for a reward's memory, such as a running mean, to settle.
_HELD_STEPS = 8


def moving_entries(episodes: Sequence[Episode], names: Sequence[str]) -> dict[str, np.ndarray]:
    """For each of the fields `names`, flags for the entries that are 0 at rest: velocities, speeds and events.

    Nothing labels them, so they are found in the `episodes`, which have every field.
    """
    state = [name for name in episodes[0].rows if name not in COMMON_FIELDS]
    steps = [(episode, step) for episode in episodes for step in range(1, len(episode))]
    steps = [steps[at] for at in evenly(len(steps), _MOST_ROWS)] if steps else []
    if not steps or not state:
        return {}

    def columns(name: str, offset: int) -> np.ndarray:
        rows = np.array([episode.rows[name][step + offset] for episode, step in steps], float)
        return np.nan_to_num(rows.reshape(len(steps), -1), posinf=0, neginf=0)

    changes = np.concatenate([columns(name, 0) - columns(name, -1) for name in state], axis=1)
    changes = changes[:, changes.std(axis=0) > 0][:, :_MOST_COLUMNS]
    # A bounce or a jump back to the start would outweigh all ordinary steps.
    changes = np.clip(changes, *np.percentile(changes, [1, 99], axis=0)) if changes.size else changes
    linear, squared, found = _Predictors(changes), _Predictors(changes**2), {}

    def is_rate(values: np.ndarray, own_change: np.ndarray) -> bool:
        """Whether it is a sum of other entries' changes, as a velocity is, or their norm, as a speed is."""
        heartbeat()
        others = np.abs(linear.correlations(own_change)) < 0.95
        return bool(own_change.std()) and (linear.explain(values, others) or squared.explain(values**2, others))

    for name in set(names) & set(state):
        now, before = columns(name, 0), columns(name, -1)
        flags = [
            _is_event(values, earlier) or is_rate(values, values - earlier)
            for values, earlier in zip(now.T[:_MOST_COLUMNS], before.T, strict=False)
        ]
        found[name] = np.pad(flags, (0, now.shape[1] - len(flags))).reshape(episodes[0].rows[name].shape[1:])
    return found


def _is_event(values: np.ndarray, earlier: np.ndarray) -> bool:
    on = earlier != 0
    return bool(0 < on.mean() < _SELDOM and (values[on] != 0).mean() < _SELDOM)


class _Predictors:
    """Columns by which to predict others."""

    def __init__(self, columns: np.ndarray) -> None:
        centred = columns - columns.mean(axis=0)
        self._columns = columns
        self._units = (centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)).astype(np.float32)

    def correlations(self, values: np.ndarray) -> np.ndarray:
        centred = values - values.mean()
        return (centred / max(float(np.linalg.norm(centred)), 1e-300)).astype(np.float32) @ self._units

    def explain(self, values: np.ndarray, allowed: np.ndarray) -> bool:
        """Greedy least squares on the `allowed` columns, through the origin, so that no change predicts 0."""
        chosen, residual = [], values
        for _ in range(min(_PREDICTORS, int(allowed.sum()))):
            chosen.append(int(np.where(allowed, np.abs(self.correlations(residual)), -1).argmax()))
            used = self._columns[:, chosen]
            residual = values - used @ np.linalg.lstsq(used, values, rcond=None)[0]
        return bool(np.mean(residual**2) < (1 - _EXPLAINED) * values.var())


def paid_at_rest(
    reward: GuardedReward, moving: Mapping[str, np.ndarray], episode: Episode, steps: Sequence[int], action: np.ndarray
) -> Terms:
    """Each term's pay for one step, had the episode come to rest at each of the `steps` and gone on with `action`."""
    held = [_at_rest(episode, moving, step, action, reward.remembers) for step in steps]
    paid = rescore(reward, held, reward.reads)
    return {name: np.array([terms[name][-1] for terms in paid]) for name in paid[0]}


def _at_rest(
    episode: Episode, moving: Mapping[str, np.ndarray], step: int, action: np.ndarray, with_past: bool
) -> Episode:
    at = np.append(np.arange(step + 1), np.full(_HELD_STEPS, step)) if with_past else np.full(2, step)
    rows, held = {name: values[at] for name, values in episode.rows.items()}, min(_HELD_STEPS, len(at))
    for name, flags in moving.items():
        rows[name][-held:] = np.where(flags, 0, rows[name][-held:])
    for name, value in (("action", action), ("terminated", False), ("truncated", False)):
        if name in rows:
            rows[name][-held:] = value
    rows["step"] = np.maximum(rows["step"], 1)
    return replace(episode, rows=rows, outcome=replace(episode.outcome, length=len(at) - 1))
