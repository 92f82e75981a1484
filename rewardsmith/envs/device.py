"""Simulators whose arrays are torch tensors, and the `Sim` that brings what is needed of them to the host."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import gymnasium as gym
import numpy as np
import torch

from ..errors import InputError
from ..task.settings import Field
from .sim import Arrays, Reading, Stepped

Tensors = dict[str, torch.Tensor]


class Shown(NamedTuple):
    """What some envs show now, one row each: a flat observation, and the selected fields."""

    obs: torch.Tensor
    values: Tensors


class Moved(NamedTuple):
    """The true state after a step, with the env's own reward and end flags, each of shape (N,)."""

    shown: Shown
    native_reward: torch.Tensor
    terminated: torch.Tensor
    truncated: torch.Tensor


class DeviceSim(Protocol):
    """A `Sim` on a torch device, with flat `Box` spaces. What it returns need only last until its next call."""

    name: str
    num_envs: int
    device: torch.device
    observation_space: gym.Space
    action_space: gym.Space
    dt: float
    time_limit: int | None
    fields: dict[str, Field]

    def select(self, names: Collection[str]) -> None: ...

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Shown: ...

    def step(self, actions: torch.Tensor, live: np.ndarray | None) -> Moved:
        """Envs outside the mask `live` may be stepped too, even after their episode's end. Their rows are not read."""

    def close(self) -> None: ...


def require_device(name: str) -> torch.device:
    """Libraries would fall back to the CPU without a word."""
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:200]
        raise InputError("no-device", f"torch cannot use the device `{name}`: {cause}. Try --device cpu.") from None
    return probe.device


class Hosted:
    """The `Sim` for a `DeviceSim`. All that a call brings to the host comes in one copy.

    `seconds` is the time spent on those copies. It leaves out the wait for the physics only if `timed`.
    """

    def __init__(self, inner: DeviceSim) -> None:
        self.inner, self.name, self.num_envs, self.fields = inner, inner.name, inner.num_envs, inner.fields
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.dt, self.time_limit = inner.dt, inner.time_limit
        self.seconds, self.timed = 0.0, False

    def select(self, names: Collection[str]) -> None:
        self.inner.select(names)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        return self.reading(self.inner.reset(ids, seeds), True)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        applied = torch.tensor(actions, dtype=torch.float32, device=self.inner.device)
        return self.stepped(self.inner.step(applied, live), live, True)

    def close(self) -> None:
        self.inner.close()

    def reading(self, shown: Shown, with_obs: bool, live: np.ndarray | None = None) -> Reading:
        # No field's name has a space.
        extra = {" obs": shown.obs} if with_obs else {" finite": shown.obs.isfinite().all(dim=1)}
        values = self._fetch({**shown.values, **extra}, live)
        obs, finite = values.pop(" obs", None), values.pop(" finite", None)
        if finite is not None and not (finite if live is None else finite[live]).all():
            raise _diverged("the observation")
        return Reading({"obs": np.empty((len(shown.obs), 0)) if obs is None else obs}, values)

    def stepped(self, moved: Moved, live: np.ndarray | None, with_obs: bool) -> Stepped:
        ends = {" reward": moved.native_reward, " terminated": moved.terminated, " truncated": moved.truncated}
        reading = self.reading(Shown(moved.shown.obs, {**moved.shown.values, **ends}), with_obs, live)
        reward, terminated, truncated = map(reading.values.pop, ends)
        return Stepped(reading, reward, terminated.astype(bool), truncated.astype(bool))

    def _fetch(self, tensors: Mapping[str, torch.Tensor], live: np.ndarray | None) -> Arrays:
        if self.timed and self.inner.device.type == "cuda":
            torch.cuda.synchronize(self.inner.device)
        began = time.perf_counter()
        columns = [tensor.reshape(len(tensor), math.prod(tensor.shape[1:])).double() for tensor in tensors.values()]
        packed = torch.cat(columns, dim=1).cpu().numpy()
        self.seconds += time.perf_counter() - began
        if live is not None:
            packed[~live] = 0.0
        arrays, at, finite = {}, 0, np.isfinite(packed).all()
        for name, tensor in tensors.items():
            array = packed[:, at : (at := at + math.prod(tensor.shape[1:]))].reshape(tensor.shape)
            if not finite and not np.isfinite(array).all():
                raise _diverged(f"`{name.strip()}`")
            kind = float if tensor.is_floating_point() else bool if tensor.dtype == torch.bool else np.int64
            arrays[name] = array.astype(kind)
        return arrays


def _diverged(what: str) -> InputError:
    return InputError("diverged", f"The simulation diverged: {what} holds NaN or infinity; no reward is at fault.")
