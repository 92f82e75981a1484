"""A suite's own env as a `DeviceSim`, and its fields: those of its scene, and those that the task reads `from` it.

The env's reward keeps running, since tasks also set goals and curricula there. Fields are copied just before it, so
they are what that reward sees. The env's own resets are held back, so the last step of an episode shows that episode.
"""

import inspect
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from ...errors import InputError
from ...task.field import Field, identifier
from ...task.references import is_reference
from ...task.settings import FieldSpec, Task
from ..device import Tensors, state_dtype
from ..loading import Loader, blame
from ..seeding import derive_seeds
from ..sim import Reading, Stepped
from ..task_fields import STANDARD_FIELDS, SUCCESS, name_taken

XYZ, WXYZ = ("x", "y", "z"), ("w", "x", "y", "z")
RESERVED = frozenset({"obs", SUCCESS.name, *(field.name for field in STANDARD_FIELDS)})
_W_LAST = "read as the env has it, where a quaternion is x, y, z, w with w last"
Read = Callable[[], torch.Tensor]


class TensorField(NamedTuple):
    """A field whose value for all envs `read` gives. Its shape and type are taken from the first value."""

    name: str
    about: str
    read: Read
    unit: str = ""
    labels: Sequence[str] = ()
    hidden: bool = False


class HookedSim(ABC):
    """`env` is unwrapped, has `num_envs` and `device`, and steps as (obs, reward, terminated, truncated, extras).

    `own_step` and `own_reset` stay the env's own methods when an export replaces them. `obs` and `extras` are the
    latest that the env gave, in its own form.
    """

    name: str
    # Whether the env's `step` starts new episodes, as opposed to a wrapper that calls `reset`.
    resets_itself = True
    # In the env's own arrays, which `from` fields read as they are.
    quaternions_end_in_w = False

    def __init__(self, task: Task, env: Any, action_space: gym.Space, dt: float, time_limit: int | None) -> None:
        self.env, self.num_envs, self.device = env, int(env.num_envs), torch.device(env.device)
        self.action_space, self.dt, self.time_limit = action_space, float(dt), time_limit
        self.own_step, self.own_reset = env.step, env.reset
        self.obs: Any = None
        self.extras: Any = {}
        self._stream = _RandomStream(self.device)
        self._selected: list[str] = []
        self._copied: Tensors | None = None
        self._stepping = False
        self._hook()
        # This compiles the kernels, and some attributes of an env exist only once it has stepped.
        self.reset(np.arange(self.num_envs), None)
        idle = torch.zeros(self.num_envs, *(action_space.shape or ()), device=self.device)
        obs = self.step(idle).reading.obs["obs"]
        self.observation_space: gym.Space = gym.spaces.Box(-np.inf, np.inf, obs.shape[1:])
        self._tensor_fields = {identifier(found.name): found for found in self.scene()}
        loader, own = Loader(task), {name: spec for name, spec in task.fields.items() if spec.source}
        if taken := own.keys() & self._tensor_fields.keys():
            raise name_taken(min(taken))
        self._tensor_fields |= {name: _from_field(name, spec, loader, self.scope) for name, spec in own.items()}
        self.fields = {name: _described(name, found) for name, found in self._tensor_fields.items()}
        for name, spec in own.items() if self.quaternions_end_in_w else ():
            field = self.fields[name]
            if field.shape[-1:] in ((4,), (7,), (13,)) and re.search("quat|pose|rot|state", f"{name} {spec.source}"):
                self.fields[name] = replace(field, about=f"{field.about}; {_W_LAST}".removeprefix("; "))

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
    def scene(self) -> Iterable[TensorField]: ...

    def scope(self) -> Mapping[str, Any]:
        """What a `from` field may read."""
        return {"env": self.env}

    def envs_reset_by(self, *args: Any, **kwargs: Any) -> Any:
        """The indices of the envs that `env.reset` restarts when it is called with these arguments. None is all."""
        return kwargs.get("env_ids")

    def select(self, names: Collection[str]) -> None:
        self._selected = sorted(names)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        """All envs draw from one stream, which `seeds` set together."""
        if seeds is not None:
            self._stream.seed(derive_seeds(1, *map(int, seeds))[0])
        with self._calling("reset"):
            self.obs = self.restart(torch.as_tensor(ids, device=self.device))
        return self.reading(ids)

    def reading(self, ids: np.ndarray) -> Reading:
        rows = torch.as_tensor(ids, device=self.device)
        values = {name: value[rows] for name, value in self._read().items()}
        return Reading({"obs": self.policy_input(self.obs)[rows]}, values)

    def step(self, actions: torch.Tensor, live: np.ndarray | None = None) -> Stepped:
        self._copied, self._stepping = None, True
        try:
            with self._calling("step"):
                self.obs, reward, terminated, truncated, self.extras = self.own_step(actions)
        finally:
            self._stepping = False
        if self._copied is None:
            raise InputError("unsupported-env", f"The env stepped without calling `{self.reward_method()[1]}`.")
        return Stepped(Reading({"obs": self.policy_input(self.obs)}, self._copied), reward, terminated, truncated)

    def close(self) -> None:
        self.env.close()

    def _read(self) -> Tensors:
        return {name: self._tensor_fields[name].read().to(self.device, copy=True) for name in self._selected}

    def _hook(self) -> None:
        compute_reward = getattr(*self.reward_method())

        def copy_fields_first(*args: Any, **kwargs: Any) -> Any:
            self._copied = self._read()
            return compute_reward(*args, **kwargs)

        setattr(*self.reward_method(), copy_fields_first)
        if method := self.reset_method():
            reset = getattr(*method)
            setattr(*method, lambda *args, **kwargs: None if self._stepping else reset(*args, **kwargs))

    @contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        try:
            with self._stream.in_use():
                yield
        except Exception as error:
            raise blame("env-error", f"The env's {method}()", error) from None


class _RandomStream:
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


def unique_name(name: str, taken: set[str]) -> str:
    """A name for something of the task's own that is not `taken`. From then on it is."""
    while name in taken:
        name = f"task_{name}"
    taken.add(name)
    return name


def axis_names(names: Sequence[str]) -> str:
    """What each entry of a field's second axis is, for its description."""
    return f"axis 1 is {', '.join(f'{at} {name}' for at, name in enumerate(names))}"


def pose(name: str, what: str, pos: Read, quat: Read) -> list[TensorField]:
    """For one rigid body, or for several. `pos` starts from the env's origin, and `quat` is w, x, y, z."""
    position = f"position from the env's origin, in world axes (z is up), of {what}"
    orientation = f"orientation in the world, as a quaternion with w first, of {what}"
    return [
        TensorField(f"{name}_pos", position, pos, "m", XYZ),
        TensorField(f"{name}_quat", orientation, quat, "", WXYZ),
    ]


def motion(name: str, what: str, linvel: Read, angvel: Read) -> list[TensorField]:
    return [
        TensorField(f"{name}_linvel", f"linear velocity, in world axes, of {what}", linvel, "m/s", XYZ),
        TensorField(f"{name}_angvel", f"angular velocity, in world axes, of {what}", angvel, "rad/s", XYZ),
    ]


def joints(name: str, names: Sequence[str], pos: Read, vel: Read) -> list[TensorField]:
    return [
        TensorField(f"{name}_joint_pos", f"position of each joint of {name}", pos, "rad, or m if it slides", names),
        TensorField(f"{name}_joint_vel", f"velocity of each joint of {name}", vel, "rad/s, or m/s if it slides", names),
    ]


def _described(name: str, found: TensorField) -> Field:
    value = found.read()
    shape, labels = tuple(value.shape[1:]), tuple(found.labels)
    return Field(name, found.about, shape, state_dtype(value), found.unit, labels, found.hidden)


def _from_field(name: str, spec: FieldSpec, loader: Loader, scope: Callable[[], Mapping[str, Any]]) -> TensorField:
    """A `from` field. It reads the names in `scope`, and gives a row for each env."""
    given = " and ".join(f"`{key}`" for key in scope())
    batched = f'On this simulator, `from` reads {given} and gives a tensor with a row for each env, as "env.goal" does.'
    if spec.initial is not None or spec.max_items is not None:
        raise InputError("bad-field", f"The field `{name}` cannot have `initial` or `max_items`. {batched}")
    function = _function(spec.source or "", loader)

    def read() -> torch.Tensor:
        inputs = scope()
        try:
            value = function(inputs)
            # Isaac Lab wraps its arrays.
            tensor = torch.as_tensor(getattr(value, "torch", value))
        except Exception as error:
            raise blame("bad-field", f"The field `{name}`", error, batched) from None
        if tensor.shape[:1] != (count := inputs["env"].num_envs,):
            problem = f"The field `{name}` has shape {tuple(tensor.shape)} for {count} envs."
            raise InputError("bad-field", f"{problem} {batched}")
        return tensor

    return TensorField(name, spec.about, read, spec.unit, spec.labels, spec.hidden)


def _function(source: str, loader: Loader) -> Callable[[Mapping[str, Any]], Any]:
    if not is_reference(source):
        code = compile(f"({source}\n)", "<field>", "eval")
        return lambda inputs: eval(code, {"np": np, "math": math, "torch": torch, **inputs})
    function = loader.function(source)[0]
    wanted = inspect.signature(function).parameters
    return lambda inputs: function(**{key: value for key, value in inputs.items() if key in wanted})
