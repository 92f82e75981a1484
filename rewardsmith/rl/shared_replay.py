"""The shared replay: training episodes stored as fields, so that any reward can score them and SAC begin from them.

A trial records some of its episodes. Before each round these are merged into one store, which the round cannot change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data import episodes as store
from ..data.episodes import Episode, Outcome, evenly, rescore
from ..envs.task_env import Transition
from ..reward.program import total
from ..reward.sandbox import GuardedReward
from ..runs.layout import EPISODES
from ..workers.job import Context, job

TRIAL_BYTES, STORE_BYTES = 16 * 2**20, 64 * 2**20
# Beside its fields, each row of an episode has the policy's input and masks, the action that it went on with, and
# whether that was newly chosen. No field's name starts so.
_LEARNERS_ROWS = _OBS, _MASKS, _ACTION, _CHOSEN = "_obs", "_masks", "_action", "_chosen"


class ScoredEpisode(NamedTuple):
    """One row for each action that the policy chose. `obs` and `masks` have one more, for where the last one led."""

    obs: np.ndarray
    masks: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray


class Recorder:
    """Keeps whole episodes of one trial's `envs`, evenly over a slice of its training and within `TRIAL_BYTES`."""

    def __init__(self, envs: np.ndarray, action_repeat: int, horizon: int) -> None:
        self.episodes: list[Episode] = []
        self._envs, self._repeat, self._horizon = envs, action_repeat, horizon
        # For each env, its episode so far, or None if that is not being kept.
        self._rows: list[list[dict[str, Any]] | None] = [None] * len(envs)
        self._steps = self._started = 0
        self._stride = 1

    def add(self, transition: Transition, before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> None:
        """`before` has the input, the masks and the action of each of its envs, and `after` the first two."""
        s, prev, chosen = vars(transition.s), vars(transition.prev), self._steps % self._repeat == 0
        self._steps += 1
        for at, env in enumerate(self._envs.tolist()):
            if s["step"][env] == 1:
                first = {name: values[env].copy() for name, values in prev.items()}
                first |= {_OBS: before[0][at].copy(), _MASKS: before[1][at].copy()}
                self._rows[at] = [first] if self._is_due(first) else None
            if rows := self._rows[at]:
                rows[-1] |= {_ACTION: before[2][at].copy(), _CHOSEN: chosen}
                last = {name: values[env].copy() for name, values in s.items()}
                rows.append(rows[-1] | last | {_OBS: after[0][at].copy(), _MASKS: after[1][at].copy()})

    def _is_due(self, row: dict[str, Any]) -> bool:
        """The episodes under way must fit too, however long they turn out."""
        self._started += 1
        longest = sum(np.asarray(value).nbytes for value in row.values()) * self._horizon
        under_way = sum(rows is not None for rows in self._rows)
        return (self._started - 1) % self._stride == 0 and longest * (under_way + 1) <= TRIAL_BYTES

    def end_episode(self, at: int, outcome: Outcome) -> None:
        rows, self._rows[at] = self._rows[at], None
        if not rows or outcome.lost:
            return
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        self.episodes.append(Episode("training", 0, outcome, columns, np.zeros(outcome.length)))
        if sum(episode.nbytes for episode in self.episodes) > TRIAL_BYTES:
            self.episodes, self._stride = self.episodes[1::2], 2 * self._stride


def sample_within(episodes: Sequence[Episode], most_bytes: int) -> list[Episode]:
    """As many as fit, evenly spaced."""
    count = len(episodes)
    while (size := sum(episodes[at].nbytes for at in evenly(len(episodes), count))) > most_bytes:
        count = min(count - 1, count * most_bytes // size)
    return [episodes[at] for at in evenly(len(episodes), count)]


@dataclass(frozen=True)
class Merged:
    steps: int


@job("driver")
def merge_replays(context: Context) -> Merged:
    """One store from the files in the inputs. The `earlier` store gets up to half of it, and the others equal parts."""
    kept, inputs = list[Episode](), sorted(context.inputs.items(), key=lambda item: item[0] != "earlier")
    for number, (name, path) in enumerate(inputs):
        left, others = STORE_BYTES - sum(episode.nbytes for episode in kept), len(inputs) - number
        kept += sample_within(store.load(path), left // (min(others, 2) if name == "earlier" else others))
    if kept:
        store.save(kept, context.out / EPISODES)
    return Merged(sum(map(len, kept)))


def scored(path: Path, reward: GuardedReward, gamma: float) -> tuple[list[ScoredEpisode], int]:
    """The episodes of a store as `reward` pays them, and their steps. One with memory follows each from its start."""
    episodes = [e for e in store.load(path, [*reward.reads, *_LEARNERS_ROWS]) if e.rows[_CHOSEN][:-1].any()]
    paid = map(total, rescore(reward, episodes, reward.reads))
    return [_by_action(*pair, gamma) for pair in zip(episodes, paid, strict=True)], sum(map(len, episodes))


def _by_action(episode: Episode, paid: np.ndarray, gamma: float) -> ScoredEpisode:
    """The steps before the first chosen action were the rest of another episode's last, and are left out."""
    rows, starts = episode.rows, np.flatnonzero(episode.rows[_CHOSEN][:-1])
    bounds = np.append(starts, len(episode))
    held = np.arange(starts[0], len(episode)) - np.repeat(starts, np.diff(bounds))
    rewards = np.add.reduceat(paid[starts[0] :] * gamma**held, starts - starts[0])
    discounts = gamma ** np.diff(bounds)
    discounts[-1] *= not episode.outcome.terminated
    return ScoredEpisode(rows[_OBS][bounds], rows[_MASKS][bounds], rows[_ACTION][starts], rewards, discounts)
