"""The adapter for any Gymnasium env: N unedited instances, stepped in turn."""

import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from ..core.errors import InputError
from ..core.fields import Field
from .loading import blame
from .readers import Reader
from .sim import Reading, Stepped
from .spaces import Actions, Observations


class GenericSim:
    """A `Sim` over `envs`. `returned` keeps each env's latest observation and info as the env gave them."""

    name = "generic"

    def __init__(self, envs: Sequence[gym.Env], readers: Sequence[Reader] = ()) -> None:
        self._envs, self._readers = envs, readers
        self._bare = [env.unwrapped for env in envs]
        if len(set(map(id, self._bare))) < len(envs):
            raise InputError("unsupported-env", "The env's factory returns the same env each time. Make a new one.")
        self.num_envs = len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self._observations, self._actions = Observations(self.observation_space), Actions(self.action_space)
        dt = getattr(self._bare[0], "dt", None)
        self.dt = float(dt) if isinstance(dt, int | float | np.number) else 1.0
        self.time_limit = _time_limit(envs[0])
        self._mujoco = _mujoco_reader(self._bare)
        self.fields: dict[str, Field] = dict(self._mujoco.fields) if self._mujoco else {}
        self.fields.update({field.name: field for reader in readers for field in reader.fields})
        self._selected: list[Reader] = []
        self.returned: list[tuple[Any, Any]] = [(None, None)] * self.num_envs

    def select(self, names: Collection[str]) -> None:
        self._selected = [reader for reader in self._readers if any(f.name in names for f in reader.fields)]
        if self._mujoco:
            self._mujoco.select(names)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None, options: Any = None) -> Reading:
        for reader in self._selected:
            reader.restart(ids)
        extra = {} if options is None else {"options": options}
        rows = []
        for at, env in enumerate(ids):
            try:
                returned = self._envs[env].reset(seed=None if seeds is None else int(seeds[at]), **extra)
            except (Exception, SystemExit) as error:
                if isinstance(error, TypeError) and "reset() got an unexpected keyword" in str(error):
                    raise _old_api("reset() must take `seed` and `options`") from None
                raise blame("env-error", "The env's reset()", error) from None
            if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], dict)):
                raise _old_api("reset() must return (obs, info)")
            self.returned[env] = returned
            if self._mujoco:
                self._mujoco.follow(env, self._bare[env].model, self._bare[env].data)
            rows.append(self._row(env))
        return self._reading(ids, rows)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        reward, terminated, truncated = np.zeros(self.num_envs), *np.zeros((2, self.num_envs), bool)
        rows = []
        for env in range(self.num_envs):
            if live is None or live[env]:
                try:
                    returned = self._envs[env].step(self._actions.native(actions[env]))
                    if returned is None or len(returned) != 5:
                        raise _old_api("step() must return (obs, reward, terminated, truncated, info)")
                    obs, paid, terminated[env], truncated[env], info = returned
                    reward[env] = paid.item() if isinstance(paid, np.ndarray) else paid
                except (Exception, SystemExit) as error:
                    raise blame("env-error", "The env's step()", error) from None
                self.returned[env] = obs, info
            rows.append(self._row(env))
        ids = np.arange(self.num_envs)
        if self._mujoco and self._mujoco.diverged(ids):
            raise InputError("diverged", "The MuJoCo simulation became unstable. Try a smaller timestep.")
        return Stepped(self._reading(ids, rows), reward, terminated, truncated)

    def close(self) -> None:
        for env in self._envs:
            # What was played stands, and an error that is on its way up must not be masked.
            with suppress(Exception):
                env.close()

    def _row(self, env: int) -> list[Any]:
        obs, info = self.returned[env]
        return [reader.raw(obs, info, self._bare[env]) for reader in self._selected]

    def _reading(self, ids: np.ndarray, rows: list[list[Any]]) -> Reading:
        try:
            obs = self._observations.split([self.returned[env][0] for env in ids])
        except (LookupError, TypeError, ValueError) as error:
            raise blame("env-error", "Reading an observation as its `observation_space` says", error) from None
        for name, leaf in self._observations.leaves.items():
            if obs[name].dtype.kind not in "biuf":
                gave = f"{leaf.pick(self.returned[ids[0]][0])!r:.80}"
                raise InputError("env-error", f"The observation `{name}` is {gave}, but its space is {leaf.space}.")
            if obs[name].shape[1:] != leaf.space.shape:
                if obs[name].size != len(ids) * leaf.size:
                    shapes = f"has shape {obs[name].shape[1:]}, but its space says {leaf.space.shape}"
                    raise InputError("env-error", f"The observation `{name}` {shapes}.")
                obs[name] = obs[name].reshape(len(ids), *leaf.space.shape)
        values = self._mujoco.read(ids) if self._mujoco else {}
        for column, reader in enumerate(self._selected):
            values.update(reader.stack(ids.tolist(), [row[column] for row in rows]))
        return Reading(obs, values)


def _old_api(rule: str) -> InputError:
    return InputError(
        "unsupported-env", f"The env does not follow Gymnasium's API: {rule}. Is it written for the old `gym`?"
    )


def _time_limit(env: Any) -> int | None:
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def _mujoco_reader(envs: Sequence[Any]) -> Any:
    # An env that has not imported MuJoCo cannot hold a model, and importing it takes time.
    mujoco = sys.modules.get("mujoco")
    model, data = getattr(envs[0], "model", None), getattr(envs[0], "data", None)
    if not (mujoco and isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData)):
        return None
    from .mujoco_reader import MujocoReader

    return MujocoReader([(env.model, env.data) for env in envs])
