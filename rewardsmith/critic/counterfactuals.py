"""Playing, from the start of a good episode, the things that a policy might do instead."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..data.episodes import Episode
from ..envs.loading import Loader
from ..envs.sim import Sim, Stepped
from ..envs.spaces import Actions
from ..envs.task_env import TaskEnv, play

LONGEST_LOOP = 12
_NOT_STATE = {"action", "step", "truncated"}


class Script(NamedTuple):
    """The last of `actions` is held once they run out."""

    source: str
    seed: int
    actions: np.ndarray


def actions_of(episode: Episode) -> np.ndarray:
    return episode.rows["action"][1:].reshape(len(episode), -1)


def stacked(task_env: TaskEnv, scripts: Sequence[Script]) -> np.ndarray:
    """The action of each script at each step."""
    steps = np.arange(task_env.horizon)
    return task_env.actions.clip(np.stack([s.actions[np.minimum(steps, len(s.actions) - 1)] for s in scripts]))


def play_scripts(task_env: TaskEnv, scripts: Sequence[Script], beat: Callable[[], None]) -> list[Episode]:
    table, last = stacked(task_env, scripts), task_env.horizon - 1
    played = play(task_env, [s.seed for s in scripts], lambda _, step, at: table[at, np.minimum(step, last)], "", beat)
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


def play_contrasts(task_env: TaskEnv, leads: Sequence[Episode], beat: Callable[[], None]) -> list[Episode]:
    """For each lead: doing nothing, holding an action, stopping or swerving on the way, and going back and forth."""
    rng = np.random.default_rng(0)
    played = play_scripts(task_env, [script for lead in leads for script in _alternatives(task_env, lead, rng)], beat)
    fallen = [e for e in played if e.source == "idle" and e.outcome.terminated and not e.outcome.success]
    # A frozen `from` field could hide that standing still is just what the task asks for.
    if fallen and task_env.task.measure.score and not any(spec.source for spec in task_env.task.fields.values()):
        played += _stand(task_env, fallen[: task_env.num_envs], beat)
    return played


def _alternatives(task_env: TaskEnv, lead: Episode, rng: np.random.Generator) -> Iterator[Script]:
    make, actions, idle = (
        Improviser(task_env.actions, task_env.horizon, rng),
        actions_of(lead),
        task_env.actions.idle[None],
    )
    arrival = int(np.argmax(lead.rows["success"])) if lead.outcome.success else len(lead) // 2

    def branch(source: str, share: float, *tail: np.ndarray) -> Script:
        return Script(source, lead.seed, np.concatenate([actions[: int(share * arrival)], *tail]))

    def repeated(*parts: np.ndarray) -> np.ndarray:
        cycle = np.concatenate(parts)
        return cycle[np.arange(task_env.horizon) % len(cycle)]

    yield from (branch("idle", 0, idle), branch("held", 0, make.held()), branch("held", 0, make.held()))
    if task_env.actions.discrete:
        for share in (0.3, 0.6, 0.8, 0.99):
            yield branch("wandering", share, make.noise())
            yield branch("back and forth", share, repeated(make.held(), make.held()))
            yield from (branch("swerving", share, make.held()) for _ in range(3))
        yield from (branch("waiting", share, idle) for share in (0.7, 0.99))
        return
    yield from (branch("swerving", share, make.held()) for share in (0.4, 0.7))
    # The actions of a gait cancel out, so reversing their mean would hardly move: rock on firm actions too.
    for steps in (2, 5):
        push = np.repeat(make.held(), steps, axis=0)
        yield branch("back and forth", 0, repeated(push, 2 * idle - push))
    shares = (0.2, 0.35, 0.45, 0.55, 0.65, 0.8, 0.95) if lead.outcome.success else (1.0,)
    yield from (branch("waiting", share, idle) for share in {int(s * arrival): s for s in shares}.values())
    forth = actions[: max(arrival // 2, 1)].mean(axis=0, keepdims=True)
    back = 2 * idle - forth
    for share in (0.6, 0.75) if lead.outcome.success else ():
        yield branch("waiting", share, np.repeat(back, max(arrival // 5, 1), axis=0), idle)
    for share, swing in ((0.3, 0.08), (0.5, 0.25), (0.25, 0.5), (0.4, 0.8)):
        steps = max(round(swing * arrival), 1)
        yield branch("back and forth", share, repeated(np.repeat(back, steps, axis=0), np.repeat(forth, steps, axis=0)))


def _stand(task_env: TaskEnv, fallen: Sequence[Episode], beat: Callable[[], None]) -> list[Episode]:
    """Where doing nothing ends in a fall, what it would be to balance at its stillest moment."""
    frozen: Any = _Frozen(task_env.sim, _stillest(fallen[0]))
    still = np.tile(task_env.actions.idle, (task_env.num_envs, 1))
    stage = TaskEnv(task_env.task, frozen, Loader(task_env.task))
    return play(stage, [episode.seed for episode in fallen], lambda *_: still, "standing", beat)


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


class Loop(NamedTuple):
    """Row `end` of an episode repeats its row `start`."""

    start: int
    end: int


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


def best_loops(loops: list[Loop], rewards: np.ndarray, gamma: float) -> Iterator[tuple[float, Loop]]:
    """The standstill and the longer loop that seem to pay most, each with an estimate of its worth."""
    so_far = np.concatenate([[0.0], np.cumsum(rewards * gamma ** np.arange(len(rewards)))])

    def worth(loop: Loop) -> float:
        return so_far[loop.start] + gamma**loop.start * rewards[loop.start : loop.end].mean() / max(1 - gamma, 1e-3)

    for still in (True, False):
        if kind := [loop for loop in loops if (loop.end - loop.start == 1) == still]:
            yield worth(best := max(kind, key=worth)), best


def spliced(episode: Episode, loop: Loop, horizon: int) -> Episode:
    """The episode up to the loop, and then the loop until time runs out."""
    steps = np.arange(horizon + 1)
    at = np.where(steps <= loop.start, steps, loop.start + 1 + (steps - loop.start - 1) % (loop.end - loop.start))
    rows = {**{name: values[at] for name, values in episode.rows.items()}, "step": steps, "truncated": steps == horizon}
    no = None if episode.outcome.success is None else False
    outcome = replace(episode.outcome, length=horizon, success=no, success_at_end=no, score=None, terminated=False)
    source = "waiting" if loop.end - loop.start == 1 else "back and forth"
    return Episode(source, episode.seed, outcome, rows, episode.scores[at[1:] - 1])
