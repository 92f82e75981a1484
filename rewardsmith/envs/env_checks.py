"""Testing an env by playing it: whether a batched copy equals it, whether its copies disturb one another, and
which of its wrappers keep running statistics."""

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

from ..errors import InputError
from ..task.settings import Task
from .generic import GenericSim
from .loading import Loader
from .masks import MaskReader
from .processes import ProcessSim
from .seeding import generators_of, rewound, seed_globals
from .sim import Sim
from .spaces import Actions
from .wrappers import custom_wrappers, layers, numbers_in

_COMPARED_STEPS = 20
_NEIGHBOURS = 2
# In the test of independence, a slow env plays only the steps that fit in the time.
_FEWEST_STEPS, _MOST_STEPS, _SECONDS = 30, 300, 0.5
_TRACE_STEPS, _CALIBRATION_STEPS = 30, 5000
# A wrapper may gather this many observations before it uses them.
_WARM_UP_STEPS = 2000

# All that one env shows in one step.
Row = list[np.ndarray]
Rows = Generator[Row, None, None]
# What an env returned from one reset, and from the steps after it.
Trace = list[Any]


def why_unequal(open_sim: Callable[[], Sim], env: gym.Env) -> str | None:
    """None if a batch of one plays a few steps just as `env` does, or else the reason.

    It catches what no inspection shows, such as a patched class or a release with new rules.
    """
    actions = Actions(env.action_space)
    try:
        sim = open_sim()
        ours, theirs = [sim.reset(np.arange(1), [0]).obs["obs"]], [env.reset(seed=0)[0]]
        for action in actions.sample(np.random.default_rng(0), _COMPARED_STEPS):
            reading, reward, terminated, _ = sim.step(action[None])
            ours += [reading.obs["obs"], reward, terminated]
            theirs += env.step(actions.native(action))[:3]
            if terminated[0]:
                break
    except (InputError, ValueError, ImportError) as error:
        return f"a trial of the batched copy failed ({error})"
    a, b = (np.concatenate(numbers, axis=None) for numbers in (ours, theirs))
    same = a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=1e-9)
    return None if same else "the batched copy differed from the env in a trial"


def copies_are_independent(task: Task, loader: Loader) -> bool | None:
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
            with rewound(generators_of(first)):
                seed_globals(0)
                stack.callback(_close, made := make())
            return made

        # An env that counts its episodes repeats only in a new instance.
        for subject in (lambda: first, another):
            alone = None
            with suppress(InputError):  # The probe goes on to report a fault that an env has on its own.
                alone = _first_rows(_play(task, loader, subject(), []))
                alone = alone if _same(alone, _play(task, loader, subject(), [])) else None
            if alone:
                try:
                    return _same(alone, _play(task, loader, subject(), [another] * _NEIGHBOURS))
                except InputError:
                    return False
    return None


def processes_are_independent(task: Task) -> bool:
    """False if copies disturb one another even from processes of their own, as through one server or one file."""

    def rows(count: int) -> Rows:
        seed_globals(0)
        with closing(ProcessSim(task, count)) as sim:
            yield from _rows(task, sim)

    alone = _first_rows(rows(1))
    return _same(alone, rows(1 + _NEIGHBOURS)) or not _same(alone, rows(1))


class _Neighbour(gym.Wrapper):
    """Leaves random generators as it found them. Copies may share one of those, and still be independent."""

    def __init__(self, env: gym.Env, generators: list[Any]) -> None:
        super().__init__(env)
        self._generators = generators

    def reset(self, **options: Any) -> Any:
        with rewound(self._generators):
            return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        with rewound(self._generators):
            return self.env.step(action)


def _play(task: Task, loader: Loader, env: gym.Env, makers: list[Callable[[], gym.Env]]) -> Rows:
    generators = generators_of(env)
    with rewound(generators):
        envs = [env, *(_Neighbour(make(), generators) for make in makers)]
        yield from _rows(task, GenericSim.of(task, loader, envs))


def _rows(task: Task, sim: Sim) -> Rows:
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


def _first_rows(rows: Rows) -> list[Row]:
    taken, deadline = [], 0.0
    with closing(rows):
        for row in islice(rows, _MOST_STEPS):
            taken.append(row)
            deadline = deadline or time.monotonic() + _SECONDS
            if len(taken) >= _FEWEST_STEPS and time.monotonic() > deadline:
                break
    return taken


def _same(expected: list[Row], rows: Rows) -> bool:
    with closing(rows):
        pairs = (pair for both in zip(expected, rows, strict=False) for pair in zip(*both, strict=True))
        return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def _close(env: gym.Env) -> None:
    with suppress(Exception):
        env.close()


def running_statistics(make: Callable[[], gym.Env], horizon: int) -> dict[str, Any]:
    """By name, the state after some random play of each wrapper that remembers observations between episodes."""
    with closing(GenericSim([env := make()], tolerant=True)) as sim:
        wrappers = custom_wrappers(env)
        fresh = {name: _copied(vars(wrapper), wrapper) for name, wrapper in wrappers.items()}
        keeping = [name for name, wrapper in wrappers.items() if _remembers_observations(wrapper, fresh[name])]
        if keeping:
            _play_held_actions(sim, horizon)
        return {name: numbers_in(vars(wrappers[name])) for name in keeping}


def _remembers_observations(wrapper: Any, fresh: dict[str, Any]) -> bool:
    """Whether its observations in an episode depend on those that it was given in the one before.

    The env inside is replaced by traces of equal length, so a wrapper that only counts episodes or steps does not.
    """
    generators = generators_of(wrapper)

    def restore() -> None:
        wrapper.__dict__ = _copied(fresh, wrapper)

    def observed(before: Trace, trace: Trace, repeats: int) -> bytes:
        restore()
        with rewound(generators):
            for _ in range(repeats):
                _replay(wrapper, before)
            return pickle.dumps(_replay(wrapper, trace))

    try:
        traces = [_record(wrapper.env, seed) for seed in (0, 1)]
        first, second = (_truncated(trace[: min(map(len, traces))]) for trace in traces)
        states = []
        for before in (first, second):
            observed(before, first, 1)
            states.append(repr(numbers_in(vars(wrapper))))
        return states[0] != states[1] and any(
            observed(first, first, repeats) == observed(first, first, repeats) != observed(second, first, repeats)
            for repeats in (1, _WARM_UP_STEPS // len(first))
        )
    except Exception:  # A fault of the env's is reported by the play that follows.
        return False
    finally:
        restore()


def _record(env: gym.Env, seed: int) -> Trace:
    actions, rng = Actions(env.action_space), np.random.default_rng(seed)
    trace: Trace = [copy.deepcopy(env.reset(seed=seed))]
    while len(trace) <= _TRACE_STEPS:
        mask = MaskReader(env, actions).read(trace[-1][0], trace[-1][-1]) if actions.discrete else None
        step = env.step(actions.native(actions.sample(rng, 1, None if mask is None else mask[None])[0]))
        if any(step[2:4]):
            break
        trace.append(copy.deepcopy(step))
    return trace


def _truncated(trace: Trace) -> Trace:
    """With its last step truncated, for a wrapper that updates only when an episode ends."""
    return [*trace[:-1], (*trace[-1][:3], True, trace[-1][4])] if len(trace) > 1 else trace


def _replay(wrapper: Any, trace: Trace) -> list[Any]:
    """The wrapper's observations while the env inside it plays the trace."""
    actions, (start, *steps) = Actions(wrapper.action_space), copy.deepcopy(trace)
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


def _play_held_actions(sim: GenericSim, horizon: int) -> None:
    """Each action is held for a while, which reaches more of the env than fresh noise at every step does."""
    actions, rng, length = Actions(sim.action_space), np.random.default_rng(0), 0
    for step in range(_CALIBRATION_STEPS):
        if not length:
            sim.reset(np.arange(1), [step])
        if not length or rng.random() < 0.25:
            action = actions.sample(rng, 1)
        stepped = sim.step(action)
        length = 0 if stepped.terminated[0] or stepped.truncated[0] else (length + 1) % horizon
