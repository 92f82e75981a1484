"""The adapter for any Gymnasium env: N unedited instances, stepped in turn."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from ..errors import InputError
from ..status import heartbeat
from ..task.field import Field
from ..task.settings import Probed, Task
from .from_fields import FieldReader, readers_of
from .loading import Loader, blame
from .masks import MaskReader, made_legal
from .physics import mujoco_reader, mujoco_state, step_seconds
from .seeding import own_generators, reseed
from .sim import Reading, Stepped
from .spaces import Actions, Leaf, Observations
from .wrappers import PinnedStatistics, resume_monitors, time_limit

_RESET_TRIES = 4
# A reset that is tried again gets a seed this much higher, clear of those of the other episodes.
_OTHER_SEED = 1_000_003


class GenericSim:
    """A `Sim` over `envs`. `returned` keeps each env's latest observation and info, and `rewards` its own reward.

    An exception in an env's `step` or `reset` costs only that episode if the sim is `tolerant`. If it is `masked`, it
    looks for action masks and sends no illegal action. `masks` is None until an env has given one.
    """

    name = "generic"

    def __init__(
        self,
        envs: Sequence[gym.Env],
        readers: Sequence[FieldReader] = (),
        wrapper_state: Mapping[str, Any] | None = None,
        tolerant: bool = False,
        masked: bool = True,
        probed: Probed | None = None,
    ) -> None:
        self._envs, self._readers, self._tolerant = envs, readers, tolerant
        self._pinned = [PinnedStatistics(env, wrapper_state) for env in envs] if wrapper_state else []
        self._unwrapped = [env.unwrapped for env in envs]
        if len(set(map(id, self._unwrapped))) < len(envs):
            raise InputError("unsupported-env", "The env's factory returns the same env each time. Make a new one.")
        self.num_envs = len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self._observations, self._actions = Observations(self.observation_space), Actions(self.action_space)
        self.dt = (probed and probed.dt) or step_seconds(self._unwrapped[0])
        self.time_limit = time_limit(envs[0])
        self._mujoco = mujoco_reader(self._unwrapped, probed or Probed())
        self.fields: dict[str, Field] = dict(self._mujoco.fields) if self._mujoco else {}
        self.fields.update({field.name: field for reader in readers for field in reader.fields})
        self._selected: list[FieldReader] = []
        self.returned: list[tuple[Any, Any]] = [(None, None)] * self.num_envs
        self.rewards: list[Any] = [None] * self.num_envs
        self._rows: list[list[Any]] = [[]] * self.num_envs
        self._mask_readers = [MaskReader(env, self._actions) for env in envs if masked and self._actions.discrete]
        self.masks: np.ndarray | None = None

    @classmethod
    def of(cls, task: Task, loader: Loader, envs: Sequence[gym.Env], tolerant: bool = True) -> "GenericSim":
        sim = cls(envs, readers_of(task, loader), task.probed.wrapper_state, tolerant, task.probed.masked, task.probed)
        sim.masks = sim._all_legal() if task.probed.masked else None
        return sim

    def select(self, names: Collection[str]) -> None:
        self._selected = [reader for reader in self._readers if any(f.name in names for f in reader.fields)]
        if self._mujoco:
            self._mujoco.select(names)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None, options: Any = None) -> Reading:
        for reader in self._selected:
            reader.restart(ids)
        extra = {} if options is None else {"options": options}
        lost: dict[int, str] = {}
        for at, env in enumerate(ids.tolist()):
            returned = self._reset(env, None if seeds is None else int(seeds[at]), extra, lost)
            if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], dict)):
                raise _old_api_error("reset() must return (obs, info)")
            if self._mujoco:
                self._mujoco.follow(env, *mujoco_state(self._unwrapped[env]))
            self._store(env, *returned)
        unset = {}
        for column, reader in enumerate(self._selected):
            unset.update(reader.unset([self._rows[env][column] for env in ids]))
        return self._reading(ids, "reset()", lost)._replace(unset=unset)

    def reseed(self, ids: np.ndarray, seeds: Sequence[int]) -> None:
        for env, seed in zip(ids.tolist(), seeds, strict=True):
            for at, generator in enumerate(own_generators(self._envs[env])):
                reseed(generator, (seed + at * _OTHER_SEED) % 2**32)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        reward, terminated, truncated = np.zeros(self.num_envs), *np.zeros((2, self.num_envs), bool)
        lost: dict[int, str] = {}
        actions = actions if self.masks is None else made_legal(self._actions, actions, self.masks, live)
        for env in range(self.num_envs) if live is None else np.flatnonzero(live).tolist():
            try:
                returned = self._envs[env].step(self._actions.native(actions[env]))
            except (Exception, SystemExit) as error:
                lost[env], truncated[env] = self._tolerate("The env's step()", error), True
                continue
            try:
                obs, self.rewards[env], terminated[env], truncated[env], info = returned
            except (TypeError, ValueError):
                raise _old_api_error("step() must return (obs, reward, terminated, truncated, info)") from None
            if terminated[env]:
                resume_monitors(self._envs[env])
            reward[env] = _one_number(self.rewards[env])
            self._store(env, obs, info, ended=terminated[env] or truncated[env])
        heartbeat()
        ids = np.arange(self.num_envs)
        if self._mujoco and self._mujoco.diverged(np.setdiff1d(ids, list(lost)) if lost else ids):
            raise InputError("diverged", "The MuJoCo simulation became unstable. Try a smaller timestep.")
        return Stepped(self._reading(ids, "step()", lost), reward, terminated, truncated)

    def info_numbers(self, ids: Sequence[int]) -> list[dict[str, float]]:
        return [dict(_numbers_in(self.returned[env][1])) for env in ids]

    def close(self) -> None:
        for env in self._envs:
            # What was played stands, and an error that is on its way up must not be masked.
            with suppress(Exception):
                env.close()

    def _reset(self, env: int, seed: int | None, extra: dict[str, Any], lost: dict[int, str]) -> Any:
        for attempt in range(_RESET_TRIES):
            own = None if seed is None else seed + attempt * _OTHER_SEED
            try:
                if self._pinned:
                    self._pinned[env].restore(own)
                return self._envs[env].reset(seed=own, **extra)
            except (Exception, SystemExit) as error:
                if isinstance(error, TypeError) and "reset() got an unexpected keyword" in str(error):
                    raise _old_api_error("reset() must take `seed` and `options`") from None
                lost[env] = self._tolerate("The env's reset()", error)
        raise InputError("env-error", lost[env])

    def _tolerate(self, doing: str, error: BaseException) -> str:
        """The message for an exception that costs one episode. Any other is raised."""
        fault = blame("env-error", doing, error)
        if not self._tolerant or fault is error or isinstance(error, SystemExit | PermissionError):
            raise fault from None
        return str(fault)

    def _store(self, env: int, obs: Any, info: Any, ended: bool = False) -> None:
        self.returned[env] = obs, info
        self._rows[env] = [reader.raw(obs, info, self._unwrapped[env]) for reader in self._selected]
        if self._mask_readers:
            mask = None
            # Trainers reset before they ask, so many envs have no sound mask for an episode's last state.
            with suppress(InputError) if ended else nullcontext():
                mask = self._mask_readers[env].read(obs, info)
            if self.masks is None and mask is not None:
                self.masks = self._all_legal()
            if self.masks is not None:
                self.masks[env] = True if mask is None else mask

    def _all_legal(self) -> np.ndarray:
        return np.ones((self.num_envs, self._actions.outputs), bool)

    def _reading(self, ids: np.ndarray, call: str, lost: dict[int, str]) -> Reading:
        """The observations and the fields of the envs `ids`, as the latest `call` left them."""
        observations = [self.returned[env][0] for env in ids]
        obs = {name: _stack_leaf(name, leaf, observations, call) for name, leaf in self._observations.leaves.items()}
        values = self._mujoco.read(ids) if self._mujoco else {}
        for column, reader in enumerate(self._selected):
            values.update(reader.stack(ids.tolist(), [self._rows[env][column] for env in ids]))
        return Reading(obs, values, lost=lost, masks=None if self.masks is None else self.masks[ids])


def _stack_leaf(name: str, leaf: Leaf, observations: list[Any], call: str) -> np.ndarray:
    """One part of each of the `observations`, in the shape that its space says."""
    try:
        parts = [leaf.pick(obs) for obs in observations]
        with suppress(ValueError):
            if (stacked := np.array(parts)).shape[1:] == leaf.space.shape and stacked.dtype.kind in "biuf":
                return stacked
        arrays = [np.asarray(part) for part in parts]
    except (LookupError, TypeError, ValueError) as error:
        raise blame("env-error", "Reading an observation as its `observation_space` says", error) from None
    for part, array in zip(parts, arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise InputError("env-error", f"The observation `{name}` is {part!r:.80}, but its space is {leaf.space}.")
        if array.size != leaf.size:
            shapes = f"has shape {array.shape}, but its space says {leaf.space.shape}"
            raise InputError("env-error", f"From the env's {call}, the observation `{name}` {shapes}.")
    return np.array([array.reshape(leaf.space.shape) for array in arrays])


def _one_number(reward: Any) -> float:
    """The env's own reward. NaN if it is not one number, which matters only where `native` is asked for."""
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return np.nan


def _numbers_in(info: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in info.items() if isinstance(info, Mapping) and prefix.count(".") < 3 else ():
        if isinstance(value, Mapping):
            yield from _numbers_in(value, f"{prefix}{key}.")
        elif isinstance(value, int | float) or getattr(value, "shape", None) in ((), (1,)):
            yield f"{prefix}{key}", _one_number(value)


def _old_api_error(rule: str) -> InputError:
    return InputError(
        "unsupported-env", f"The env does not follow Gymnasium's API: {rule}. Is it written for the old `gym`?"
    )
