"""The `vector` adapter: the user's own batch, a Gymnasium `VectorEnv` whose arrays are NumPy's or torch's."""

import inspect
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from ..errors import EnvLoadError, InputError
from ..task.settings import Task
from .from_fields import FieldReader, readers_of
from .loading import Loader, blame, env_arguments
from .physics import step_seconds
from .seeding import derive_seeds
from .sim import Reading, Sim, Stepped
from .spaces import Actions, canonical, leaves

_BATCHED = "On a vector env, `from` gives an array with a row for each env, as \"info['goal']\" does."


def make_batch(task: Task, loader: Loader, num_envs: int) -> Any:
    """What the task's factory returns for `num_envs`. One that takes a `device` is given the task's."""
    factory, arguments = loader.factory(), env_arguments(task)
    device = {"device": task.train.device} if "device" in inspect.signature(factory).parameters else {}
    try:
        return factory(**{**device, **arguments, "num_envs": num_envs})
    except Exception as error:
        raise blame("env-error", f"Making the env `{task.env}`", error, kind=EnvLoadError) from None


def open_vector(task: Task, num_envs: int) -> Sim:
    loader = Loader(task)
    return as_sim(VectorSim(task, loader, make_batch(task, loader, num_envs), num_envs))


def as_sim(sim: "VectorSim") -> Sim:
    if sim.device is None:
        return sim
    from .device import NumpyAdapter  # It imports torch.

    return NumpyAdapter(sim)


class VectorSim:
    """A `Sim` in the env's own arrays, which are tensors if it has a `device`. A step shows the true final state.

    `obs` and `info` are the env's latest, and `final_obs` is what the last step led to, before any reset. Unless the
    task's `probed.resets_singly`, `reset` takes either all the envs or some that are `fresh`.
    """

    name = "vector"

    def __init__(self, task: Task, loader: Loader, env: VectorEnv, num_envs: int) -> None:
        _require_supported(env, task, num_envs)
        self.env, self.num_envs, self.mode = env, num_envs, _autoreset_mode(env, task)
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.dt, self.time_limit = step_seconds(env.unwrapped), _time_limit(env)
        self._task, self._leaves, self._actions = task, leaves(self.observation_space), Actions(self.action_space)
        self.readers = readers_of(task, loader)
        self.fields = {field.name: field for reader in self.readers for field in reader.fields}
        self._selected: list[FieldReader] = []
        self._by_masks = False
        with _blamed("reset"):
            self.obs, self.info = env.reset(seed=0)
            first = next(iter(self._leaves.values())).pick(self.obs)
        self.device: Any = first.device if _is_tensor(first) else None
        self._xp: Any = np if self.device is None else sys.modules["torch"]
        # The envs whose episode the last step ended and that still show it, and those that have just reset themselves.
        self._ended = self._fresh = self._none = self.array(np.zeros(num_envs, bool))
        self._initial = {reader.name: self.array(reader.initial) for reader in self.readers}
        self.final_obs = self.obs

    def array(self, value: Any) -> Any:
        """In the env's library, and on its device."""
        return np.asarray(value) if self.device is None else self._xp.as_tensor(value, device=self.device)

    @property
    def fresh(self) -> np.ndarray:
        return on_host(self._fresh)

    def select(self, names: Collection[str]) -> None:
        self._selected = [reader for reader in self.readers if reader.name in names]

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        """All envs draw from one stream, which `seeds` set only if all are reset."""
        if len(ids) == self.num_envs:
            with _blamed("reset"):
                self.obs, self.info = self.env.reset(seed=None if seeds is None else derive_seeds(1, *seeds)[0])
            self._ended = self._fresh = self._none
            self._now = self._read(self.obs, self.info)
        elif (due := np.isin(np.arange(self.num_envs), ids) & ~self.fresh).any():
            self.reset_masked(due)
        return self._reading(self._start(), self.array(ids))

    def reset_masked(self, mask: Any) -> None:
        with _blamed("reset"):
            self.obs, self.info = self.env.reset(options={"reset_mask": mask})
        mask = self.array(mask)
        self._ended, self._now = self._ended & ~mask, self._merged(mask, self._read(self.obs, self.info), self._now)

    def use_masks(self, seed: int) -> bool:
        """See `device.ResetsByMask`. Gymnasium's own masks are NumPy's, and hold at least one env."""
        self.reset(np.arange(self.num_envs), [seed])
        self._by_masks = not self._task.probed.resets_singly
        if not self._by_masks:
            with suppress(InputError):
                self.reset_masked(self._none)
                self._by_masks = True
        return self._by_masks

    def reset_where(self, mask: Any) -> Reading:
        if self._task.probed.resets_singly:
            self.reset_masked(mask & ~self._fresh)
        return self._start()

    def require_healthy(self) -> None:
        """A vector env has no more to say than its values do."""

    def step(self, actions: Any, live: np.ndarray | None = None) -> Stepped:
        waits = self.mode is AutoresetMode.DISABLED and self._task.probed.resets_singly and not self._by_masks
        if waits and (ended := on_host(self._ended)).any():
            self.reset_masked(ended.copy())  # Such an env may refuse to step past an episode's end.
        with _blamed("step"):
            self.obs, reward, *flags, self.info = self.env.step(self.native_actions(actions))
            reward, terminated, truncated = (self.array(each).reshape(self.num_envs) for each in (reward, *flags))
        terminated, truncated = terminated != 0, truncated != 0
        self.final_obs, self._now = self.obs, self._read(self.obs, self.info)
        final = self._now
        if self.mode is AutoresetMode.SAME_STEP:
            self._fresh = terminated | truncated
            final = self._before_autoreset()
        else:
            self._fresh = self._ended if self.mode is AutoresetMode.NEXT_STEP else self._none
            self._ended = terminated | truncated
        paid = reward.astype(float) if self.device is None else reward
        return Stepped(self._reading(final._replace(unset={}), slice(None)), paid, terminated, truncated)

    def native_actions(self, rows: Any) -> Any:
        """Applied rows as the env's own batch of actions."""

        def typed(part: Any, dtype: np.dtype) -> Any:
            return part.astype(dtype) if self.device is None else self.array(part).to(getattr(self._xp, dtype.name))

        return self._actions.native_batch(rows, typed)

    def close(self) -> None:
        self.env.close()

    def read_field(self, reader: FieldReader, obs: Any, info: Mapping[str, Any]) -> tuple[Any, Any]:
        """Its rows, or None if no env gives it, and the mask of those that do not."""
        watched = _WatchedInfo(info)
        value, missing = reader.raw(obs, watched, self.env.unwrapped), self._none
        if value is None:
            return None, ~missing
        # Gymnasium puts zeros in the rows of the envs that lack a key, and flags the others under `_key`.
        for key in watched.keys_read:
            missing = missing | ~self.array(info[f"_{key}"]) if f"_{key}" in info else missing
        with suppress(TypeError, ValueError, RuntimeError):
            if (rows := self.array(value)).shape[:1] == (self.num_envs,) and rows.dtype != object:
                return rows, missing
        raise InputError("bad-field", f"The field `{reader.name}` gave {value!r:.80}. {_BATCHED}")

    def _read(self, obs: Any, info: Mapping[str, Any]) -> Reading:
        """Of all the envs. `unset` flags the rows that hold a field's `initial`."""
        with _blamed("observation"):
            parts = {
                name: self.array(leaf.pick(obs)).reshape(self.num_envs, *leaf.space.shape)
                for name, leaf in self._leaves.items()
            }
        values, unset = {}, {}
        for reader in self._selected:
            (rows, unset[reader.name]), initial = self.read_field(reader, obs, info), self._initial[reader.name]
            initial = self._xp.broadcast_to(initial, (self.num_envs, *initial.shape))
            values[reader.name] = initial if rows is None else self._where(unset[reader.name], initial, rows)
        return Reading(parts, values, unset)

    def _start(self) -> Reading:
        made_up = self._task.probed.without_initial
        return self._now._replace(unset={name: flags for name, flags in self._now.unset.items() if name in made_up})

    def _before_autoreset(self) -> Reading:
        wanted = ["final_obs", *(["final_info"] if any(reader.reads_info for reader in self._selected) else [])]
        if lacking := [key for key in wanted if key not in self.info]:
            if (self._by_masks and "final_obs" in lacking) or not self.fresh.any():
                return self._now
            problem = f"The env resets in the same step, but its `info` has no `{lacking[0]}`"
            raise InputError("unsupported-env", f"{problem}, so an episode's last state is lost. Add it there.")
        with _blamed("final observation"):
            self.final_obs = self._with_final(self.obs, self.info["final_obs"])
        return self._merged(self._fresh, self._read(self.final_obs, self.info.get("final_info", {})), self._now)

    def _with_final(self, obs: Any, final: Any) -> Any:
        """`final` is a whole batch, or has each env's observation, with None for those that go on."""
        listed = isinstance(final, list) or getattr(final, "dtype", None) == object  # noqa: E721
        if isinstance(obs, Mapping | tuple):
            parts = {
                key: self._with_final(
                    obs[key], [None if o is None else o[key] for o in final] if listed else final[key]
                )
                for key in (obs if isinstance(obs, Mapping) else range(len(obs)))
            }
            return parts if isinstance(obs, Mapping) else tuple(parts.values())
        if not listed:
            return self._where(self._fresh, self.array(final), self.array(obs))
        merged, ids = self._xp.asarray(obs, copy=True) if _is_tensor(obs) else np.array(obs), np.flatnonzero(self.fresh)
        merged[ids] = self._xp.stack([self.array(final[env]) for env in ids]) if len(ids) else merged[ids]
        return merged

    def _where(self, mask: Any, chosen: Any, others: Any) -> Any:
        return self._xp.where(mask.reshape(-1, *[1] * (others.ndim - 1)), chosen, others)

    def _merged(self, mask: Any, chosen: Reading, others: Reading) -> Reading:
        tables: Any = zip(chosen[:3], others[:3], strict=True)
        obs, values, unset = ({name: self._where(mask, new[name], old[name]) for name in new} for new, old in tables)
        return Reading(obs, values, unset)

    def _reading(self, whole: Reading, rows: Any) -> Reading:
        """NumPy's arrays are copied, as the env may write to them again."""
        tables: Any = whole[:3]
        obs, values, unset = ({name: array[rows] for name, array in table.items()} for table in tables)
        if self.device is None:
            obs, values = {name: o.copy() for name, o in obs.items()}, {n: canonical(v) for n, v in values.items()}
        return Reading(obs, values, unset)


class _WatchedInfo(dict[str, Any]):
    def __init__(self, info: Mapping[str, Any]) -> None:
        super().__init__(info)
        self.keys_read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.keys_read.add(key)
        return super().__getitem__(key)


def on_host(array: Any) -> np.ndarray:
    return array.detach().cpu().numpy() if _is_tensor(array) else np.asarray(array)


def _is_tensor(value: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and torch.is_tensor(value)


@contextmanager
def _blamed(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        doing = f"The env's {what}()" if what in ("step", "reset") else f"Reading the env's {what} as its spaces say"
        raise blame("env-error", doing, error) from None


def _require_supported(env: Any, task: Task, num_envs: int) -> None:
    layer = env
    while isinstance(layer, gym.vector.VectorWrapper) and "obs_rms" not in vars(layer):
        layer = layer.env
    if not isinstance(env, VectorEnv):
        why = f"is a {type(env).__name__}. A factory that takes `num_envs` must return a gymnasium.vector.VectorEnv"
    elif getattr(env, "num_envs", None) != num_envs:
        why = f"has {getattr(env, 'num_envs', 'no')} envs where {num_envs} were asked for. Pass `num_envs` on to it"
    elif lacking := [name for name in ("single_observation_space", "single_action_space") if not hasattr(env, name)]:
        why = f"has no `{lacking[0]}`. Set it in __init__ to one of gymnasium.spaces"
    elif "obs_rms" in vars(layer):
        why = (
            "normalises its observations by statistics that no evaluation would share. Leave that out: training does it"
        )
    elif task.episode.ignore_termination:
        why = "is a vector env, which cannot go on past an episode's end. Leave out `episode.ignore_termination`"
    else:
        return
    raise InputError("unsupported-env", f"The env `{task.env}` {why}.")


def _autoreset_mode(env: VectorEnv, task: Task) -> AutoresetMode:
    # Gymnasium's own vector envs write the mode into a `metadata` that all of one class share.
    said = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    named = re.sub(r"[\W_]", "", str(getattr(said, "value", said))).lower()
    if mode := next((mode for mode in AutoresetMode if mode.value.lower() == named), None):
        return mode
    remedy = 'Set `metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}`, or SAME_STEP or DISABLED.'
    raise InputError("unsupported-env", f"The env `{task.env}` does not say when it resets an env. {remedy}")


def _time_limit(env: VectorEnv) -> int | None:
    """The spec of Gymnasium's own vector envs has the registered limit, whatever their envs were made with."""
    inner: Any = env.unwrapped
    limit = getattr(inner, "max_episode_steps", None)
    if isinstance(inner, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
        limit = getattr(inner.get_attr("spec")[0], "max_episode_steps", None)
    return int(limit) if isinstance(limit, int | np.integer) and limit > 0 else None
