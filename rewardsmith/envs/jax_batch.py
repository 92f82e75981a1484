"""The adapter for an env written in JAX that offers its `Rules` in batched form, as the attribute `jax_batch`."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from ..task.settings import Task
from .env_checks import why_unequal
from .from_fields import info_key, readers_of
from .loading import Loader, blame
from .sim import Arrays, Reading, Stepped
from .spaces import canonical


class Rules(Protocol):
    """What the env itself runs on a batch of one. States are pytrees of NumPy arrays, with envs on the first axis."""

    def start(self, rng: np.random.Generator) -> Any:
        """A batch of one new state, drawn from the generator that `reset` seeds."""

    def step(self, states: Any, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """New, writable states, the env's own rewards, and `terminated`."""

    def read(self, states: Any) -> tuple[np.ndarray, Arrays]:
        """The observations, and `info` with a row for each env in every entry."""


def why_not(task: Task, make_env: Callable[[], gym.Env]) -> str | None:
    with closing(make_env()) as env:
        if env is not env.unwrapped:
            return f"the wrapper {type(env).__name__} may change the env"
        if not hasattr(env, "jax_batch"):
            return f"{type(env).__name__} has no attribute `jax_batch`"
        for method in ("reset", "step"):
            if sum(method in vars(kind) for kind in type(env).__mro__ if kind is not gym.Env) > 1:
                return f"a subclass replaces `{method}`, which `jax_batch` may not follow"
        if not (isinstance(env.observation_space, Box) and isinstance(env.action_space, Discrete)):
            return "it needs a Box of observations and Discrete actions"
        given = env.reset(seed=0)[1]
        for name, spec in task.fields.items():
            if spec.source and (spec.max_items or info_key(spec.source) not in given):
                return f"the field `{name}` is not a plain `info['key']` that reset gives"
        return why_unequal(lambda: JaxSim(task, env, 1), env)


def open_sim(task: Task, make_env: Callable[[], gym.Env], num_envs: int) -> "JaxSim":
    return JaxSim(task, make_env(), num_envs)


class JaxSim:
    """A `Sim` that keeps the states on the host, so that resetting one env compiles nothing and builds one state."""

    name = "jax"
    time_limit: int | None = None

    def __init__(self, task: Task, env: Any, num_envs: int) -> None:
        import jax  # type: ignore[import-not-found,unused-ignore]

        self._map = jax.tree.map
        self._env, self.num_envs = env, num_envs
        self._rules: Rules = env.jax_batch
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.dt = float(getattr(env, "dt", 1.0))
        self.fields = {field.name: field for reader in readers_of(task, Loader(task)) for field in reader.fields}
        self._keys = {name: info_key(task.fields[name].source or "") for name in self.fields}
        self._selected: list[str] = []
        self._rngs = [np.random.default_rng() for _ in range(num_envs)]
        self._states: Any = None

    def select(self, names: Collection[str]) -> None:
        self._selected = [name for name in self.fields if name in names]

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        if seeds is not None:
            for env, seed in zip(ids, seeds, strict=True):
                self._rngs[env] = np.random.default_rng(int(seed))
        try:
            fresh = self._map(lambda *rows: np.concatenate(rows), *(self._rules.start(self._rngs[env]) for env in ids))
            if self._states is None:
                self._states = self._map(lambda rows: np.repeat(rows[:1], self.num_envs, axis=0), fresh)
            self._map(lambda whole, rows: whole.__setitem__(ids, rows), self._states, fresh)
            return self._reading(fresh)
        except Exception as error:
            raise blame("env-error", "The env's batched reset", error) from None

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        try:
            self._states, reward, terminated = self._rules.step(self._states, actions.reshape(self.num_envs))
            reading = self._reading(self._states)
        except Exception as error:
            raise blame("env-error", "The env's batched step", error) from None
        return Stepped(reading, reward.astype(float), terminated.astype(bool), np.zeros(self.num_envs, bool))

    def close(self) -> None:
        self._env.close()

    def _reading(self, states: Any) -> Reading:
        obs, info = self._rules.read(states)
        # Copies, since an entry may be part of a state, which the next reset writes into.
        values = {name: canonical(np.array(info[self._keys[name]])) for name in self._selected}
        return Reading({"obs": np.array(obs)}, values)
