"""Finding the wrappers that keep running statistics of observations, such as `NormalizeObservation`, by trying them."""

import copy
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from .generators import Generators
from .generic import GenericSim
from .spaces import Actions
from .wrappers import layers, named_wrappers, numbers_in

CALIBRATION_STEPS = 5000
_TAPE_STEPS = 30
# A wrapper may gather this many observations before it uses them.
_WARM_UP_STEPS = 2000
_STATELESS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)

# What an env returned from one reset, and from the steps after it.
Tape = list[Any]


def running_statistics(make: Callable[[], gym.Env], horizon: int, beat: Callable[[], None]) -> dict[str, Any]:
    """The state of each such wrapper after some random play, by its name."""
    sim = GenericSim([env := make()], tolerant=True)
    try:
        wrappers = {name: each for name, each in named_wrappers(env).items() if type(each) not in _STATELESS}
        fresh = {name: _copied(vars(wrapper), wrapper) for name, wrapper in wrappers.items()}
        keeping = [name for name, wrapper in wrappers.items() if _remembers_observations(wrapper, fresh[name])]
        if keeping:
            _play(sim, horizon, beat)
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


def _play(sim: GenericSim, horizon: int, beat: Callable[[], None]) -> None:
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
