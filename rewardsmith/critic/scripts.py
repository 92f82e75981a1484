"""Open-loop play: a start and the actions from there, and ways of varying them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.episodes import Episode
from ..envs.play import play
from ..envs.spaces import Actions
from ..envs.world import World


class Script(NamedTuple):
    """The last of `actions` is held once they run out."""

    source: str
    seed: int
    actions: np.ndarray


def actions_of(episode: Episode) -> np.ndarray:
    return episode.rows["action"][1:].reshape(len(episode), -1)


def stacked(world: World, scripts: Sequence[Script]) -> np.ndarray:
    """The action of each script at each step."""
    steps = np.arange(world.horizon)
    return world.actions.clip(np.stack([s.actions[np.minimum(steps, len(s.actions) - 1)] for s in scripts]))


def play_scripts(world: World, scripts: Sequence[Script], beat: Callable[[], None]) -> list[Episode]:
    table, last = stacked(world, scripts), world.horizon - 1
    played = play(world, [s.seed for s in scripts], lambda _, step, at: table[at, np.minimum(step, last)], "", beat)
    return [Episode(s.source, e.seed, e.outcome, e.rows, e.scores) for s, e in zip(scripts, played, strict=True)]


class Improviser:
    """Makes up sequences of actions."""

    def __init__(self, actions: Actions, horizon: int, rng: np.random.Generator) -> None:
        self._actions, self._horizon, self._rng = actions, horizon, rng

    def held(self) -> np.ndarray:
        """One action, most often a firm one."""
        unit = self._rng.uniform(-1, 1, (1, len(self._actions.low)))
        firm = not self._actions.discrete and self._rng.random() < 0.7
        return self._actions.from_unit(unit / np.abs(unit).max() if firm else unit)

    def noise(self) -> np.ndarray:
        return self._actions.sample(self._rng, self._horizon)

    def wander(self) -> np.ndarray:
        """Random actions, each held for a while, which goes much further than noise."""
        patience = self._span(max(2, self._horizon // 4))
        return self.noise()[np.cumsum(self._rng.random(self._horizon) < 1 / patience) % self._horizon]

    def vary(self, actions: np.ndarray) -> np.ndarray:
        """Change one stretch: go another way from there, hold an action, skip it, or push it to one side."""
        start = int(self._rng.integers(len(actions))) * (self._rng.random() < 0.7)
        before, stretch, after = np.split(actions, [start, start + self._span(2 * len(actions))])
        match self._rng.integers(3 if self._actions.discrete else 6):
            case 0:
                return np.concatenate([before, self.wander()])
            case 1:
                return np.concatenate([before, np.repeat(self.held(), len(stretch), axis=0), after])
            case 2:
                return np.concatenate([before, after, actions[-1:]])
        push = (self.held() - self._actions.from_unit(np.zeros(1))) * 10 ** self._rng.uniform(-1.2, 0)
        gain = self._rng.choice([1.0, 1.5])
        return np.concatenate([before, gain * stretch + push, after])

    def _span(self, most: int) -> int:
        return int(most ** self._rng.random())
