"""A quick, seeded search for the best and the worst play from a few starts, guided by the measures alone.

Three searches share each generation, since each suits other envs: hill-climbing on action sequences (reaching),
returning to rarely seen states and going on from there (mazes), and hill-climbing on linear policies (balance).
"""

import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data import episodes as store
from ..data.episodes import Episode
from ..envs.play import play
from ..envs.spaces import Actions
from ..envs.task_env import TaskEnv
from ..runs.layout import EXPLORATION

USUAL_STEPS = 100_000
MOST_SECONDS = 25
GENERATION = 26
# Generations without a better success before the search moves to the next start.
PATIENCE = 3
_MOST_LINEAR_INPUTS = 2000


class ActionSequence(NamedTuple):
    """Open-loop play from the start `seed`. The last of `actions` is held once they run out."""

    source: str
    seed: int
    actions: np.ndarray


def actions_of(episode: Episode) -> np.ndarray:
    return episode.rows["action"][1:].reshape(len(episode), -1)


def action_table(task_env: TaskEnv, sequences: Sequence[ActionSequence]) -> np.ndarray:
    """The action of each sequence at each step, shape (sequences, horizon, action size)."""
    steps = np.arange(task_env.horizon)
    return task_env.actions.clip(np.stack([s.actions[np.minimum(steps, len(s.actions) - 1)] for s in sequences]))


def play_sequences(task_env: TaskEnv, sequences: Sequence[ActionSequence]) -> list[Episode]:
    if not sequences:
        return []
    table, last = action_table(task_env, sequences), task_env.horizon - 1
    played = play(task_env, [s.seed for s in sequences], lambda _, step, at: table[at, np.minimum(step, last)], "")
    return [replace(episode, source=each.source) for each, episode in zip(sequences, played, strict=True)]


class ActionSampler:
    """Draws random sequences of actions, and mutations of a sequence."""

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
        patience = self.span(max(2, self._horizon // 4))
        return self.noise()[np.cumsum(self._rng.random(self._horizon) < 1 / patience) % self._horizon]

    def vary(self, actions: np.ndarray) -> np.ndarray:
        """Change one stretch: go another way from there, hold an action, skip it, or push it to one side."""
        start = int(self._rng.integers(len(actions))) * (self._rng.random() < 0.7)
        before, stretch, after = np.split(actions, [start, start + self.span(2 * len(actions))])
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

    def span(self, most: int) -> int:
        return int(most ** self._rng.random())


@dataclass
class Exploration:
    """From one start: each episode that was the best so far, in order, and the extremes of poor play by name."""

    seed: int
    bests: list[Episode] = field(default_factory=list)
    poor: dict[str, Episode] = field(default_factory=dict)

    def note_poor(self, episode: Episode) -> None:
        """Keep the quickest bad ending, the one that got furthest in good time, and the lowest score without one."""
        if not episode.outcome.terminated:
            self._keep("retreating", episode, lambda each: (-each.outcome.merit[1],))
            return
        self._keep("quick end", episode, lambda each: (-len(each),))
        self._keep("late end", episode, lambda e: (len(e) <= len(self.bests[-1]), e.scores.max(), len(e)))

    def _keep(self, name: str, episode: Episode, key: Callable[[Episode], tuple[float, ...]]) -> None:
        self.poor[name] = max(self.poor.get(name, episode), episode, key=key)


@dataclass
class _Cell:
    """A coarse state, and the shortest known way there."""

    actions: np.ndarray
    visits: int = 0


def progress(episode: Episode, horizon: int) -> tuple[float, ...]:
    """Orders episodes: sooner and longer success, then score, then how long they lasted."""
    outcome = episode.outcome
    if outcome.success:
        tests = episode.rows["success"]
        held = tests.sum() + (horizon - len(episode)) * (outcome.terminated and tests[-1])
        return 1, float(held), outcome.merit[1]
    return -outcome.score_is_void, outcome.merit[1], len(episode)


class Explorer:
    """Without a `budget` of steps it takes the usual one, or as many as a slow env gives in the time allowed."""

    def __init__(self, task_env: TaskEnv, budget: int | None) -> None:
        self._env, self._budget = task_env, budget or USUAL_STEPS
        self._deadline = np.inf if budget else time.process_time() + MOST_SECONDS
        self.cut_short = False
        self._rng = np.random.default_rng(0)
        self._sampler = ActionSampler(task_env.actions, task_env.horizon, self._rng)
        self._scale: tuple[np.ndarray, np.ndarray] | None = None
        self._linear: np.ndarray | None = None
        self.spent = 0

    def explore(self, seeds: Sequence[int]) -> list[Exploration]:
        """One start after another, so that a hard task spends the whole budget on solving one."""
        found = []
        for seed in seeds:
            if self.spent < self._budget:
                found.append(self._explore_from(seed))
        return found

    def _explore_from(self, seed: int) -> Exploration:
        found, stale = Exploration(seed), 0
        self._cells: dict[int, _Cell] = {}
        self._best_path = np.empty(0, np.int64)
        self._nearest: Episode | None = None
        while self.spent < self._budget and stale < PATIENCE:
            before = len(found.bests), found.poor.get("quick end")
            self._generation(found)
            if self.spent < self._budget and time.process_time() > self._deadline:
                self._budget, self.cut_short = self.spent, True
            solved = found.bests[-1].outcome.success
            stale = stale + 1 if solved and before == (len(found.bests), found.poor.get("quick end")) else 0
        return found

    def _generation(self, found: Exploration) -> None:
        policies = self._policies(found)
        sequences = [
            ActionSequence("", found.seed, self._actions(found, at)) for at in range(GENERATION - len(policies))
        ]
        episodes, paths = self._play(sequences, policies)
        horizon = self._env.horizon
        if len(policies):
            reached = [progress(episode, horizon) for episode in episodes[len(sequences) :]]
            self._linear = policies[reached.index(max(reached))]
        for episode, path in zip(episodes, paths, strict=True):
            self.spent += len(episode)
            self._remember(episode, path)
            if not found.bests or progress(episode, horizon) > progress(found.bests[-1], horizon):
                found.bests.append(episode)
                self._best_path = path
            if self._nearest is None or episode.scores.max() > self._nearest.scores.max():
                self._nearest = episode
            if not (episode.outcome.success or episode.outcome.lost):
                found.note_poor(episode)

    def _actions(self, found: Exploration, slot: int) -> np.ndarray:
        """The first three slots look for poor play, and the others for better play."""
        draw = self._sampler
        if not found.bests:
            return draw.held() if slot % 3 else draw.wander()
        best = found.bests[-1]
        if slot < 3:
            poor = found.poor.get("quick end" if slot else "retreating")
            return draw.vary(actions_of(poor)) if poor else draw.held()
        if best.outcome.success:
            return self._shortcut(best) if slot == 3 else draw.vary(actions_of(best))
        if slot % 3 and self._env.task.measure.score and self._nearest:
            # An episode that passed close by is a better parent than one that happened to stop well.
            return draw.vary(actions_of(self._nearest if slot % 3 == 1 else best))
        return np.concatenate([self._rare_cell().actions, draw.wander()])

    def _policies(self, found: Exploration) -> np.ndarray:
        """Mutations of the best linear policy, shape (policies, 1 + observation size, outputs)."""
        inputs, outputs = self._env.obs.shape[1] + 1, self._env.actions.outputs
        if self._scale is None or inputs > _MOST_LINEAR_INPUTS:
            return np.empty((0, inputs, outputs))
        count = 4 if found.bests and found.bests[-1].outcome.success else 10
        sizes = 10 ** self._rng.uniform(-1.3, 0.2, (count, 1, 1)) / np.sqrt(inputs)
        sizes[0] = 0
        return (0 if self._linear is None else self._linear) + sizes * self._rng.normal(size=(count, inputs, outputs))

    def _play(self, sequences: list[ActionSequence], policies: np.ndarray) -> tuple[list[Episode], list[np.ndarray]]:
        """The episodes, and the cell in which each of their actions was taken."""
        task_env, table = self._env, action_table(self._env, sequences)
        paths = np.zeros((GENERATION, task_env.horizon + 1), np.int64)
        seen: list[np.ndarray] = []

        def player(obs: np.ndarray, step: np.ndarray, at: np.ndarray) -> np.ndarray:
            step = np.minimum(step, task_env.horizon)
            actions = table[np.minimum(at, len(sequences) - 1), np.minimum(step, task_env.horizon - 1)]
            if self._scale is None:
                seen.append(obs[:: 1 + obs.size // 4096])
                return actions
            x = (obs - self._scale[0]) / self._scale[1]
            paths[at, step] = np.floor(2 * x).astype(np.int64) @ self._hash
            if (own := at >= len(sequences)).any():
                actions[own] = self._act(x, own, policies[at[own] - len(sequences)])
            return actions

        episodes = play(task_env, [sequences[0].seed] * GENERATION, player, "explored")
        if self._scale is None:
            rows = np.concatenate(seen)
            self._scale = rows.mean(axis=0), np.where(rows.std(axis=0) > 1e-6, rows.std(axis=0), 1.0)
            self._hash = self._rng.integers(1, 2**40, rows.shape[1])
        return episodes, [path[: len(episode)] for path, episode in zip(paths, episodes, strict=True)]

    def _act(self, x: np.ndarray, envs: np.ndarray, policies: np.ndarray) -> np.ndarray:
        outputs, masks = np.einsum("ni,nio->no", x[envs], policies[:, 1:]) + policies[:, 0], self._env.masks
        return self._env.actions.from_outputs(outputs, None if masks is None else masks[envs])

    def _remember(self, episode: Episode, path: np.ndarray) -> None:
        actions = actions_of(episode)
        for key, first in zip(*(each.tolist() for each in np.unique(path, return_index=True)), strict=True):
            cell = self._cells.setdefault(key, _Cell(actions[:first]))
            cell.visits += 1
            if first < len(cell.actions):
                cell.actions = actions[:first]

    def _rare_cell(self) -> _Cell:
        """Rarely seen, and reached with time to spare."""
        cells = list(self._cells.values())
        sample = [cells[at] for at in self._rng.integers(len(cells), size=24)]
        return min(sample, key=lambda cell: cell.visits / (1.001 - len(cell.actions) / self._env.horizon))

    def _shortcut(self, best: Episode) -> np.ndarray:
        """The best episode, joined where a known way there saves most."""
        ways = [self._cells[key].actions for key in self._best_path.tolist()]
        join = max(range(len(ways)), key=lambda step: (step - len(ways[step])) * (0.5 + self._rng.random()))
        return np.concatenate([ways[join], actions_of(best)[join:]])


def save_exploration(found: Sequence[Exploration], folder: Path) -> None:
    ends = [replace(episode, source=name) for start in found for name, episode in start.poor.items()]
    store.save([*(episode for start in found for episode in start.bests), *ends], folder / EXPLORATION)


def load_exploration(path: Path, task_env: TaskEnv) -> list[Exploration] | None:
    """None if the file is damaged, or if its episodes play out otherwise: the env may import files that changed."""
    try:
        episodes = store.load(path, ["action", "success"])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    found: dict[int, Exploration] = {}
    for episode in episodes:
        start = found.setdefault(episode.seed, Exploration(episode.seed))
        if episode.source == "explored":
            start.bests.append(episode)
        else:
            start.poor[episode.source] = episode
    ends = [episode for start in found.values() for episode in (start.bests[-1], *start.poor.values())]
    if actions_of(ends[0]).shape[1] != len(task_env.actions.low):
        return None
    again = play_sequences(task_env, [ActionSequence("", episode.seed, actions_of(episode)) for episode in ends])
    return list(found.values()) if [e.outcome for e in again] == [e.outcome for e in ends] else None
