"""A suite's own env as a `DeviceSim`, and the steps that suites share in building one.

Its reward keeps running, since tasks also set goals and curricula there. Fields are copied just before it, so they
are what that reward sees. Its own resets are held back, so the last step of an episode shows that episode.
"""

import importlib
import importlib.util
import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ...errors import InputError, suggest
from ...task.settings import Task
from ..device import Moved, Shown, Tensors
from ..loading import Loader, blame
from ..seeding import derive_seeds
from .scene import Gauge, measured, own_gauge

# A registry refuses an id that it has already, so each file runs once in a process.
_REGISTERED: set[Path] = set()


def require_package(package: str, task: Task) -> None:
    if importlib.util.find_spec(package) is None:
        raise InputError(
            "missing-package",
            f"`{task.env}` needs the package {package}, which {sys.executable} lacks. Install it in an environment "
            'of its own, and name that one\'s interpreter: `python = "PATH"` under [sandbox], or `init --python`.',
        )


def register(task: Task, id: str) -> str:
    """The bare id of `ID`, `file.py:ID` or `package:ID`, once that file or package has registered it."""
    where, _, id = id.rpartition(":")
    if where.endswith(".py"):
        loader = Loader(task)
        if (path := loader.path(where).resolve()) not in _REGISTERED:
            loader.module(path)
            _REGISTERED.add(path)
    elif where:
        importlib.import_module(where)
    return id


def require_known(id: str, known: Collection[str], suite: str) -> None:
    if id not in known:
        own = f"For a task of your own, name the file that registers it: `{suite}:file.py:{id}`."
        raise InputError("bad-task", f"{suite} has no task `{id}`. {suggest(id, known)} {own}")


def configure(config: Any, settings: Mapping[str, Any], path: str = "env_kwargs") -> None:
    """Write nested `settings` into a tree of config objects and dicts."""
    entries = config if isinstance(config, dict) else getattr(config, "__dict__", {})
    for key, value in settings.items():
        if key not in entries:
            raise InputError("bad-task", f"`{path}.{key}` is not in the env's config. {suggest(key, entries)}")
        if isinstance(value, Mapping):
            configure(entries[key], value, f"{path}.{key}")
        else:
            entries[key] = tuple(value) if isinstance(entries[key], tuple) and isinstance(value, list) else value


@contextmanager
def generators_kept(device: torch.device) -> Iterator[None]:
    """An env seeds the global generators as it is built, and the caller may be drawing from them."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


class HookedSim(ABC):
    """`env` is unwrapped, has `num_envs` and `device`, and steps as (obs, reward, terminated, truncated, extras).

    `own_step` and `own_reset` stay the env's own methods when an export replaces them. `obs` and `extras` are the
    latest that the env gave, in its own form.
    """

    name: str
    # Whether the env's `step` starts new episodes, as opposed to a wrapper that calls `reset`.
    resets_itself = True

    def __init__(self, task: Task, env: Any, action_space: gym.Space, dt: float, time_limit: int | None) -> None:
        self.env, self.num_envs, self.device = env, int(env.num_envs), torch.device(env.device)
        self.action_space, self.dt, self.time_limit = action_space, float(dt), time_limit
        self.own_step, self.own_reset = env.step, env.reset
        self.obs: Any = None
        self.extras: Any = {}
        self._stream = _Stream(self.device)
        self._selected: list[str] = []
        self._copied: Tensors | None = None
        self._stepping = False
        self._hook()
        # This compiles the kernels, and some attributes of an env exist only once it has stepped.
        self.reset(np.arange(self.num_envs), None)
        idle = torch.zeros(self.num_envs, *(action_space.shape or ()), device=self.device)
        self.observation_space: gym.Space = gym.spaces.Box(-np.inf, np.inf, self.step(idle, None).shown.obs.shape[1:])
        self._gauges = self._with_own(task, {found.field.name: found for found in self.scene()})
        self.fields = {name: measured(found) for name, found in self._gauges.items()}

    @abstractmethod
    def reward_method(self) -> tuple[Any, str]:
        """The object and the name of the method that computes the env's reward, once in each step."""

    def reset_method(self) -> tuple[Any, str] | None:
        """Likewise, the method with which `step` resets finished envs."""
        return None

    @abstractmethod
    def restart(self, ids: torch.Tensor) -> Any:
        """Reset these envs alone, and return the observation of all, in the env's own form."""

    @abstractmethod
    def policy_input(self, obs: Any) -> torch.Tensor:
        """The part of an observation that the policy sees, of shape (N, size)."""

    @abstractmethod
    def scene(self) -> Iterable[Gauge]: ...

    def scope(self) -> Mapping[str, Any]:
        """What a `from` field may read."""
        return {"env": self.env}

    def reset_by(self, *args: Any, **kwargs: Any) -> Any:
        """The indices of the envs that `env.reset` restarts when it is called with these arguments. None is all."""
        return kwargs.get("env_ids")

    def select(self, names: Collection[str]) -> None:
        self._selected = sorted(names)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Shown:
        """All envs draw from one stream, which `seeds` set together."""
        if seeds is not None:
            self._stream.seed(derive_seeds(1, *map(int, seeds))[0])
        with self._calling("reset"):
            self.obs = self.restart(torch.as_tensor(ids, device=self.device))
        return self.shown(ids)

    def shown(self, ids: np.ndarray) -> Shown:
        rows = torch.as_tensor(ids, device=self.device)
        return Shown(self.policy_input(self.obs)[rows], {name: value[rows] for name, value in self._read().items()})

    def step(self, actions: torch.Tensor, live: np.ndarray | None) -> Moved:
        self._copied, self._stepping = None, True
        try:
            with self._calling("step"):
                self.obs, reward, terminated, truncated, self.extras = self.own_step(actions)
        finally:
            self._stepping = False
        if self._copied is None:
            raise InputError("unsupported-env", f"The env stepped without calling `{self.reward_method()[1]}`.")
        return Moved(Shown(self.policy_input(self.obs), self._copied), reward, terminated, truncated)

    def close(self) -> None:
        self.env.close()

    def _read(self) -> Tensors:
        return {name: self._gauges[name].read().to(self.device, copy=True) for name in self._selected}

    def _hook(self) -> None:
        pay = getattr(*self.reward_method())

        def copy_and_pay(*args: Any, **kwargs: Any) -> Any:
            self._copied = self._read()
            return pay(*args, **kwargs)

        setattr(*self.reward_method(), copy_and_pay)
        if method := self.reset_method():
            reset = getattr(*method)
            setattr(*method, lambda *args, **kwargs: None if self._stepping else reset(*args, **kwargs))

    def _with_own(self, task: Task, found: dict[str, Gauge]) -> dict[str, Gauge]:
        loader, own = Loader(task), {name: spec for name, spec in task.fields.items() if spec.source}
        for name in sorted(own.keys() & found.keys()):
            raise InputError("bad-task", f"The field name `{name}` is taken. Give yours another name.")
        return found | {name: own_gauge(name, spec, loader, self.scope) for name, spec in own.items()}

    @contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        try:
            with self._stream.in_use():
                yield
        except Exception as error:
            raise blame("env-error", f"The env's {method}()", error) from None


class _Stream:
    """The env's own random numbers. It draws from torch's global generator, and so may a policy in training."""

    def __init__(self, device: torch.device) -> None:
        self._shared = [torch.default_generator]
        self._shared += [torch.cuda.default_generators[device.index or 0]] if device.type == "cuda" else []
        self.seed(derive_seeds(1, "env", torch.initial_seed())[0])

    def seed(self, seed: int) -> None:
        self._states = [torch.Generator(shared.device).manual_seed(seed).get_state() for shared in self._shared]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        states, self._states = self._states, [shared.get_state() for shared in self._shared]
        for shared, state in zip(self._shared, states, strict=True):
            shared.set_state(state)
