"""Testing that copies of an env in one process leave one another alone. On PyBullet's default client they do not."""

import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

from ..core.errors import InputError
from ..core.task import Task
from .generators import Generators, seed_globals
from .generic import GenericSim
from .loading import Loader
from .processes import ProcessSim
from .sim import Sim
from .spaces import Actions

_NEIGHBOURS = 2
# A slow env plays only what fits in the time.
_FEWEST_STEPS, _MOST_STEPS, _SECONDS = 30, 300, 0.5

Row = list[np.ndarray]


def copies_are_independent(task: Task, loader: Loader, beat: Callable[[], None]) -> bool | None:
    """Whether a copy plays one seed the same alone as beside others that act differently.

    None if it does not play the same twice even alone, so that nothing can be told.
    """
    make = loader.env_factory()
    with ExitStack() as stack:
        try:
            stack.callback(_close, first := make())
        except InputError:
            return False  # It could be made once, and not again.

        def another() -> gym.Env:
            with Generators(first).rewound():
                seed_globals(0)
                stack.callback(_close, made := make())
            return made

        # An env that counts its episodes repeats only in a new instance.
        for subject in (lambda: first, another):
            alone = None
            with suppress(InputError):  # The probe goes on to report a fault that an env has on its own.
                alone = _opening(_play(task, loader, subject(), [], beat))
                alone = alone if _same(alone, _play(task, loader, subject(), [], beat)) else None
            if alone:
                try:
                    return _same(alone, _play(task, loader, subject(), [another] * _NEIGHBOURS, beat))
                except InputError:
                    return False
    return None


def processes_are_independent(task: Task, beat: Callable[[], None]) -> bool:
    """False if copies disturb one another even from processes of their own, as through one server or one file."""

    def rows(count: int) -> Generator[Row, None, None]:
        seed_globals(0)
        with closing(ProcessSim(task, count)) as sim:
            yield from _rows(task, sim, beat)

    alone = _opening(rows(1))
    return _same(alone, rows(1 + _NEIGHBOURS)) or not _same(alone, rows(1))


class _Neighbour(gym.Wrapper):
    """Leaves random generators as it found them. Copies may share one of those, and still be independent."""

    def __init__(self, env: gym.Env, generators: Generators) -> None:
        super().__init__(env)
        self._generators = generators

    def reset(self, **options: Any) -> Any:
        with self._generators.rewound():
            return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        with self._generators.rewound():
            return self.env.step(action)


def _play(
    task: Task, loader: Loader, env: gym.Env, makers: list[Callable[[], gym.Env]], beat: Callable[[], None]
) -> Generator[Row, None, None]:
    generators = Generators(env)
    with generators.rewound():
        envs = [env, *(_Neighbour(make(), generators) for make in makers)]
        yield from _rows(task, GenericSim.of(task, loader, envs), beat)


def _rows(task: Task, sim: Sim, beat: Callable[[], None]) -> Generator[Row, None, None]:
    """All that the first env shows at each step, without end. The others hold their actions, and so wander far."""
    sim.select(sim.fields)
    actions, (own, theirs) = Actions(sim.action_space), map(np.random.default_rng, (0, 1))
    lengths, episodes = np.zeros((2, sim.num_envs), int)
    # The others' episodes are shorter, so that their resets fall within those of the first.
    limits = np.maximum((task.horizon or 1) // (1 + np.arange(sim.num_envs)), 1)
    while True:
        if len(ids := np.flatnonzero(lengths == 0)):
            sim.reset(ids, (1000 * ids + episodes[ids]).tolist())
            episodes[ids] += 1
            held = actions.sample(theirs, sim.num_envs - 1)
        reading, reward, terminated, truncated = sim.step(np.concatenate([actions.sample(own, 1), held]))
        lengths = np.where(terminated | truncated, 0, (lengths + 1) % limits)
        values = (*reading.obs.values(), *(reading.values[name] for name in sorted(reading.values)))
        yield [rows[0] for rows in (*values, reward, terminated, truncated)]
        beat()


def _opening(rows: Generator[Row, None, None]) -> list[Row]:
    taken, deadline = [], 0.0
    with closing(rows):
        for row in islice(rows, _MOST_STEPS):
            taken.append(row)
            deadline = deadline or time.monotonic() + _SECONDS
            if len(taken) >= _FEWEST_STEPS and time.monotonic() > deadline:
                break
    return taken


def _same(expected: list[Row], rows: Generator[Row, None, None]) -> bool:
    with closing(rows):
        pairs = (pair for both in zip(expected, rows, strict=False) for pair in zip(*both, strict=True))
        return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def _close(env: gym.Env) -> None:
    with suppress(Exception):
        env.close()
