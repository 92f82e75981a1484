"""The episode bank: a bounded store of good, poor and counterfactual episodes, on which rewards are re-scored.

A counterfactual is what a policy might do instead of a good episode, from the same start: wait, swerve, stand, or go
round a loop.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data import episodes as store
from ..data.episodes import Episode, evenly
from ..envs.loading import Loader
from ..envs.play import play
from ..envs.sim import Sim, Stepped
from ..envs.task_env import TaskEnv
from ..runs.layout import EPISODES, LOOPS
from .explore import ActionSampler, ActionSequence, Exploration, actions_of, play_sequences, progress

# Each holds for the explored part of a bank, and again for its trained part.
MOST_STEPS = 40_000
MOST_BYTES = 48 * 2**20
_EPISODES_FOR_A_START = 26
# What the checks read, whatever the reward reads.
_ALWAYS = ("terminated", "success")
LONGEST_LOOP = 12
_NOT_STATE = {"action", "step", "truncated"}


class Loop(NamedTuple):
    """Row `end` of an episode repeats its row `start`."""

    start: int
    end: int

    @property
    def is_standstill(self) -> bool:
        return self.end - self.start == 1


def starts_that_fit(horizon: int) -> int:
    return int(np.clip(MOST_STEPS // (2 * _EPISODES_FOR_A_START * horizon), 1, 5))


def record_exploration(task_env: TaskEnv, found: Sequence[Exploration]) -> list[Episode]:
    """Play what the explorer found again with every field, and the counterfactuals of its best."""
    sequences = []
    for start in found:
        chosen = [start.bests[at] for at in evenly(len(start.bests), 4)]
        sequences += [ActionSequence("explored", start.seed, actions_of(episode)) for episode in reversed(chosen)]
        sequences += [ActionSequence(name, start.seed, actions_of(episode)) for name, episode in start.poor.items()]
    bests = [start.bests[-1] for start in found]
    return play_sequences(task_env, sequences) + play_counterfactuals(task_env, bests)


def new_records(trained: Sequence[Episode], bank: Sequence[Episode], horizon: int) -> list[Episode]:
    """The best newly trained episodes, from different starts, if they beat all that has counterfactuals already."""
    covered = {episode.seed for episode in bank if episode.source == "idle"}
    bar = max((progress(episode, horizon) for episode in bank if episode.seed in covered), default=(-1,))
    better = sorted((e for e in trained if progress(e, horizon) > bar), key=lambda e: progress(e, horizon))
    return list({episode.seed: episode for episode in better}.values())[-starts_that_fit(horizon) :][-2:]


def bounded(episodes: Sequence[Episode]) -> list[Episode]:
    """As many as fit, taking turns among the kinds so that none is crowded out. Earlier ones go first."""
    turns: Counter[tuple[str, str]] = Counter()
    order = []
    episodes = [episode for episode in episodes if not episode.outcome.lost] or episodes
    for at, episode in enumerate(episodes):
        kind = episode.source.split()[0], episode.outcome.ending
        turns[kind] += 1
        order.append((turns[kind], at))
    kept, steps, size = [], 0, 0
    for turn, at in sorted(order):
        steps, size = steps + len(episodes[at]), size + episodes[at].nbytes
        # One of each kind is kept whatever its size, or a long horizon would leave nothing to compare.
        if turn > 1 and (steps > MOST_STEPS or size > MOST_BYTES):
            break
        kept.append(at)
    return [episodes[at] for at in sorted(kept)]


def save_bank(episodes: Sequence[Episode], folder: Path) -> None:
    store.save(episodes, folder / EPISODES)
    (folder / LOOPS).write_text(json.dumps([find_loops(episode) for episode in episodes]))


def load_bank(folders: Iterable[Path], names: Iterable[str] | None) -> tuple[list[Episode], list[list[Loop]]]:
    """The episodes with the fields `names`, or with all, and the loops of each."""
    wanted = None if names is None else [*names, *_ALWAYS]
    episodes, loops = [], []
    for folder in folders:
        episodes += store.load(folder / EPISODES, wanted)
        loops += [[Loop(*loop) for loop in own] for own in json.loads((folder / LOOPS).read_bytes())]
    return episodes, loops


def play_counterfactuals(task_env: TaskEnv, good: Sequence[Episode]) -> list[Episode]:
    """From each start: doing nothing, holding an action, stopping or swerving on the way, and going back and forth."""
    rng = np.random.default_rng(0)
    sequences = [sequence for episode in good for sequence in _alternatives(task_env, episode, rng)]
    played = play_sequences(task_env, sequences)
    fallen = [e for e in played if e.source == "idle" and e.outcome.terminated and not e.outcome.success]
    # A frozen `from` field could hide that standing still is just what the task asks for.
    if fallen and task_env.task.measure.score and not any(spec.source for spec in task_env.task.fields.values()):
        played += _stand(task_env, fallen[: task_env.num_envs])
    return played


def _alternatives(task_env: TaskEnv, good: Episode, rng: np.random.Generator) -> Iterator[ActionSequence]:
    """Each follows the `good` episode for a share of the way to its success, and then does something else."""
    draw = ActionSampler(task_env.actions, task_env.horizon, rng)
    actions, idle = actions_of(good), task_env.actions.idle[None]
    arrival = int(np.argmax(good.rows["success"])) if good.outcome.success else len(good) // 2

    def branch(source: str, share: float, *tail: np.ndarray) -> ActionSequence:
        return ActionSequence(source, good.seed, np.concatenate([actions[: int(share * arrival)], *tail]))

    def repeated(*parts: np.ndarray) -> np.ndarray:
        cycle = np.concatenate(parts)
        return cycle[np.arange(task_env.horizon) % len(cycle)]

    yield from (branch("idle", 0, idle), branch("held", 0, draw.held()), branch("held", 0, draw.held()))
    if task_env.actions.discrete:
        for share in (0.3, 0.6, 0.8, 0.99):
            yield branch("wandering", share, draw.noise())
            yield branch("back and forth", share, repeated(draw.held(), draw.held()))
            yield from (branch("swerving", share, draw.held()) for _ in range(3))
        yield from (branch("waiting", share, idle) for share in (0.7, 0.99))
        return
    yield from (branch("swerving", share, draw.held()) for share in (0.4, 0.7))
    # The actions of a gait cancel out, so reversing their mean would hardly move: rock on firm actions too.
    for steps in (2, 5):
        push = np.repeat(draw.held(), steps, axis=0)
        yield branch("back and forth", 0, repeated(push, 2 * idle - push))
    shares = (0.2, 0.35, 0.45, 0.55, 0.65, 0.8, 0.95) if good.outcome.success else (1.0,)
    yield from (branch("waiting", share, idle) for share in {int(s * arrival): s for s in shares}.values())
    forth = actions[: max(arrival // 2, 1)].mean(axis=0, keepdims=True)
    back = 2 * idle - forth
    for share in (0.6, 0.75) if good.outcome.success else ():
        yield branch("waiting", share, np.repeat(back, max(arrival // 5, 1), axis=0), idle)
    for share, swing in ((0.3, 0.08), (0.5, 0.25), (0.25, 0.5), (0.4, 0.8)):
        steps = max(round(swing * arrival), 1)
        yield branch("back and forth", share, repeated(np.repeat(back, steps, axis=0), np.repeat(forth, steps, axis=0)))


def _stand(task_env: TaskEnv, fallen: Sequence[Episode]) -> list[Episode]:
    """Where doing nothing ends in a fall, what it would be to balance at its stillest moment."""
    frozen: Any = _Frozen(task_env.sim, _stillest(fallen[0]))
    still = np.tile(task_env.actions.idle, (task_env.num_envs, 1))
    frozen_env = TaskEnv(task_env.task, frozen, Loader(task_env.task))
    return play(frozen_env, [episode.seed for episode in fallen], lambda *_: still, "standing")


def _stillest(episode: Episode) -> int:
    rows = np.concatenate([r.reshape(len(r), -1) for r in episode.rows.values() if r.dtype.kind == "f"], axis=1)
    change = np.abs(np.diff(rows, axis=0)) / np.maximum(np.ptp(rows, axis=0), 1e-9)
    return 1 + int(np.argmin(np.nan_to_num(change).sum(axis=1)[: max(len(episode) // 2, 1)]))


class _Frozen:
    """A simulator that stops moving after `steps` steps. It serves one episode in each env."""

    def __init__(self, sim: Sim, steps: int) -> None:
        self._sim, self._left = sim, steps

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sim, name)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        if self._left:
            self._left -= 1
            self._last = self._sim.step(actions, live)
        return self._last


def find_loops(episode: Episode) -> list[Loop]:
    """Each distinct loop, where it is first seen. Needs all the episode's fields."""
    parts = [rows.reshape(len(rows), -1) for name, rows in episode.rows.items() if name not in _NOT_STATE]
    states = [row.tobytes() for row in np.concatenate(parts, axis=1, dtype=float)]
    over = np.flatnonzero(episode.rows["terminated"] | episode.rows.get("success", False))
    last: dict[bytes, int] = {}
    found: dict[tuple[frozenset[bytes], bytes], Loop] = {}
    for row, state in enumerate(states[: over[0] if len(over) else None]):
        if state in last and row - last[state] <= LONGEST_LOOP:
            start = last[state]
            actions = np.sort(episode.rows["action"][start + 1 : row + 1], axis=0).tobytes()
            found.setdefault((frozenset(states[start:row]), actions), Loop(start, row))
        last[state] = row
    return list(found.values())


def spliced(episode: Episode, loop: Loop, horizon: int) -> Episode:
    """The episode up to the loop, and then the loop until time runs out."""
    steps = np.arange(horizon + 1)
    at = np.where(steps <= loop.start, steps, loop.start + 1 + (steps - loop.start - 1) % (loop.end - loop.start))
    rows = {**{name: values[at] for name, values in episode.rows.items()}, "step": steps, "truncated": steps == horizon}
    no = None if episode.outcome.success is None else False
    outcome = replace(episode.outcome, length=horizon, success=no, success_at_end=no, score=None, terminated=False)
    return Episode("repeated loop", episode.seed, outcome, rows, episode.scores[at[1:] - 1])
