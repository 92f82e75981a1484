"""Trying a user's env for hidden state: copies that disturb one another, and wrappers with running statistics."""

import copy
import pickle
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ..errors import InputError
from ..task.settings import Task
from .generic import GenericSim
from .loading import Loader
from .processes import ProcessSim
from .seeding import Generators, seed_globals
from .sim import Sim
from .spaces import Actions
from .wrappers import layers, named_wrappers, numbers_in

_NEIGHBOURS = 2
# A slow env plays only what fits in the time.
_FEWEST_STEPS, _MOST_STEPS, _SECONDS = 30, 300, 0.5

Row = list[np.ndarray]
CALIBRATION_STEPS = 5000
_TAPE_STEPS = 30
# A wrapper may gather this many observations before it uses them.
_WARM_UP_STEPS = 2000
_STATELESS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)

# What an env returned from one reset, and from the steps after it.
Tape = list[Any]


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


def running_statistics(make: Callable[[], gym.Env], horizon: int, beat: Callable[[], None]) -> dict[str, Any]:
    """The state of each such wrapper after some random play, by its name."""
    sim = GenericSim([env := make()], tolerant=True)
    try:
        wrappers = {name: each for name, each in named_wrappers(env).items() if type(each) not in _STATELESS}
        fresh = {name: _copied(vars(wrapper), wrapper) for name, wrapper in wrappers.items()}
        keeping = [name for name, wrapper in wrappers.items() if _remembers_observations(wrapper, fresh[name])]
        if keeping:
            _play_held_actions(sim, horizon, beat)
        return {name: numbers_in(vars(wrappers[name])) for name in keeping}
    finally:
        sim.close()


def has_own_wrappers(env: gym.Env) -> bool:
    return any(type(wrapper) not in _STATELESS for wrapper in named_wrappers(env).values())


def _remembers_observations(wrapper: Any, fresh: dict[str, Any]) -> bool:
    """Whether what it shows in an episode depends on what it was shown in the one before.

    The env inside is replaced by tapes of equal length, so a wrapper that only counts episodes or steps does not.
    """
    generators = Generators(wrapper)

    def renew() -> None:
        wrapper.__dict__ = _copied(fresh, wrapper)

    def shown(before: Tape, tape: Tape, repeats: int) -> bytes:
        renew()
        with generators.rewound():
            for _ in range(repeats):
                _replay(wrapper, before)
            return pickle.dumps(_replay(wrapper, tape))

    try:
        tapes = [_record(wrapper.env, seed) for seed in (0, 1)]
        first, second = (_ended(tape[: min(map(len, tapes))]) for tape in tapes)
        states = []
        for before in (first, second):
            shown(before, first, 1)
            states.append(repr(numbers_in(vars(wrapper))))
        return states[0] != states[1] and any(
            shown(first, first, repeats) == shown(first, first, repeats) != shown(second, first, repeats)
            for repeats in (1, _WARM_UP_STEPS // len(first))
        )
    except Exception:  # A fault of the env's is reported by the play that follows.
        return False
    finally:
        renew()


def _record(env: gym.Env, seed: int) -> Tape:
    actions, rng = Actions(env.action_space), np.random.default_rng(seed)
    tape: Tape = [copy.deepcopy(env.reset(seed=seed))]
    while len(tape) <= _TAPE_STEPS and not any((step := env.step(actions.native(actions.sample(rng, 1)[0])))[2:4]):
        tape.append(copy.deepcopy(step))
    return tape


def _ended(tape: Tape) -> Tape:
    """With its last step truncated, for a wrapper that updates only when an episode ends."""
    return [*tape[:-1], (*tape[-1][:3], True, tape[-1][4])] if len(tape) > 1 else tape


def _replay(wrapper: Any, tape: Tape) -> list[Any]:
    """The wrapper's observations while the env inside it plays the tape."""
    actions, (start, *steps) = Actions(wrapper.action_space), copy.deepcopy(tape)
    with patch.object(wrapper.env, "reset", return_value=start), patch.object(wrapper.env, "step", side_effect=steps):
        seen = [copy.deepcopy(wrapper.reset(seed=0)[0])]
        with suppress(StopIteration):
            for _ in steps:
                seen.append(copy.deepcopy(wrapper.step(actions.native(actions.idle))[0]))
    return seen


def _copied(attributes: dict[str, Any], wrapper: Any) -> dict[str, Any]:
    """The env, and whatever cannot be copied, stay the same objects."""
    memo, copies = {id(layer): layer for layer in layers(wrapper)}, dict(attributes)
    for name, value in attributes.items():
        with suppress(Exception):
            copies[name] = copy.deepcopy(value, memo)
    return copies


def _play_held_actions(sim: GenericSim, horizon: int, beat: Callable[[], None]) -> None:
    """Each action is held for a while, which reaches more of the env than fresh noise at every step does."""
    actions, rng, length = Actions(sim.action_space), np.random.default_rng(0), 0
    for step in range(CALIBRATION_STEPS):
        if not length:
            sim.reset(np.arange(1), [step])
        if not length or rng.random() < 0.25:
            action = actions.sample(rng, 1)
        stepped = sim.step(action)
        length = 0 if stepped.terminated[0] or stepped.truncated[0] else (length + 1) % horizon
        beat()
