"""The wrappers round a user's env: their time limits, and the running statistics that some of them keep."""

import copy
from collections import Counter, deque
from collections.abc import Iterator, Mapping, MutableMapping
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ..errors import InputError

# What `gym.make` adds. They change no observation, action or reward.
_STANDARD_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


def layers(env: gym.Env) -> Iterator[Any]:
    """The wrappers from the outside in, then the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def custom_wrappers(env: gym.Env) -> dict[str, Any]:
    """All but the standard ones, named by class and by a count from the inside, which outer wrappers do not change."""
    seen: Counter[str] = Counter()
    named = {}
    for wrapper in reversed(list(layers(env))[:-1]):
        seen[kind := type(wrapper).__name__] += 1
        named[f"{kind} {seen[kind]}"] = wrapper
    return {name: wrapper for name, wrapper in named.items() if type(wrapper) not in _STANDARD_WRAPPERS}


def time_limit(env: gym.Env) -> int | None:
    return min((layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)), default=None)


def lift_time_limits(env: gym.Env, horizon: int | None) -> None:
    """Let episodes last for the task's `horizon`, where a wrapper would cut them sooner."""
    for layer in layers(env):
        if horizon and isinstance(layer, TimeLimit):
            layer._max_episode_steps = max(layer._max_episode_steps, horizon)


def monitors(env: gym.Env) -> list[Any]:
    """The wrappers that put an episode's return into `info["episode"]`."""
    return [layer for layer in layers(env) if type(layer).__name__ in ("Monitor", "RecordEpisodeStatistics")]


def resume_monitors(env: gym.Env) -> None:
    """SB3's `Monitor` refuses a step after a termination, which a task may ignore."""
    for monitor in monitors(env):
        if getattr(monitor, "needs_reset", False):
            monitor.needs_reset, monitor.allow_early_resets = False, True


class PinnedStatistics:
    """Starts every episode of `env` from the same running statistics: `state`, by the name of their wrapper.

    An observation then depends on its episode alone, and is the same in training, in evaluation and in an export.
    """

    def __init__(self, env: gym.Env, state: Mapping[str, Any]) -> None:
        self._env, self._state, self._wrappers = env, state, custom_wrappers(env)
        self._begun = False
        if missing := state.keys() - self._wrappers.keys():
            kind = min(missing).rpartition(" ")[0]
            raise InputError("unsupported-env", f"The env lacks the wrapper {kind}, which the policy was trained with.")

    def restore(self, seed: int | None) -> None:
        """Call this before each reset, with its seed."""
        if not self._begun:
            self._env.reset(seed=seed)  # A wrapper may make its statistics only on seeing an observation.
            self._begun = True
        for name, numbers in self._state.items():
            _restore_numbers(vars(self._wrappers[name]), numbers)


def numbers_in(holder: Any, depth: int = 4) -> dict[str, Any]:
    """The numbers and arrays that an object holds, and those that its parts hold, as JSON."""
    found = {}
    for name, value in _attributes(holder).items():
        if hasattr(value, "tolist") or isinstance(value, int | float | list | deque):
            if (plain := _as_json(value)) is not None:
                found[name] = plain
        elif depth and (inner := numbers_in(value, depth - 1)):
            found[name] = inner
    return {name: value for name, value in found.items() if isinstance(name, str) and name != "_saved_kwargs"}


def _attributes(holder: Any) -> MutableMapping[Any, Any]:
    if isinstance(holder, dict):
        return holder
    is_data = not isinstance(holder, gym.Env | gym.Space | type | ModuleType)
    return getattr(holder, "__dict__", {}) if is_data else {}


def _as_json(value: Any) -> Any:
    try:
        array = np.array(value.tolist() if hasattr(value, "tolist") else value)
    except (TypeError, ValueError):
        return None
    return array.tolist() if array.dtype.kind in "biuf" else None


def _restore_numbers(entries: MutableMapping[Any, Any], numbers: Mapping[str, Any]) -> None:
    for name, value in numbers.items():
        held = entries.get(name)
        if isinstance(value, dict):
            _restore_numbers(_attributes(held), value)
        elif isinstance(held, list | deque):
            entries[name] = items = copy.copy(held)
            items.clear()
            items.extend(np.array(item) if isinstance(item, list) else item for item in value)
        elif hasattr(held, "new_tensor"):
            entries[name] = held.new_tensor(value)  # type: ignore[union-attr]
        elif isinstance(held, np.ndarray | np.generic) or isinstance(value, list):
            dtype = getattr(held, "dtype", None) if np.asarray(held).dtype.kind == "f" else None
            entries[name] = np.array(value, dtype)
        else:
            entries[name] = value
