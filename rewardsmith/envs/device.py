"""Simulators whose arrays are torch tensors, and the adapter that copies what is needed of them to NumPy."""

import math
from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np
import torch

from ..errors import InputError
from .sim import Arrays, Reading, Sim, Stepped

Tensors = dict[str, torch.Tensor]


class DeviceSim(Sim[torch.Tensor], Protocol):
    """A `Sim` on a torch device, with flat `Box` spaces. Its tensors need only last until its next call.

    It may step the envs outside the mask `live` too, even after their episode's end. Their rows are not read.
    """

    device: torch.device


def require_device(name: str) -> torch.device:
    """The device, if torch can use it. A simulator would silently fall back to the CPU."""
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:200]
        raise InputError("no-device", f"torch cannot use the device `{name}`: {cause}. Try --device cpu.") from None
    return probe.device


class NumpyAdapter:
    """The `Sim` for the `DeviceSim` `inner`. Each call makes one copy from the device to the host."""

    def __init__(self, inner: DeviceSim) -> None:
        self.inner, self.name, self.num_envs, self.fields = inner, inner.name, inner.num_envs, inner.fields
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.dt, self.time_limit = inner.dt, inner.time_limit

    def select(self, names: Collection[str]) -> None:
        self.inner.select(names)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        return reading_to_numpy(self.inner.reset(ids, seeds))

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        applied = torch.tensor(actions, dtype=torch.float32, device=self.inner.device)
        return step_to_numpy(self.inner.step(applied, live), live)

    def close(self) -> None:
        self.inner.close()


def reading_to_numpy(reading: Reading, live: np.ndarray | None = None, with_obs: bool = True) -> Reading:
    """Unless `with_obs`, the observation stays on the device, and is only checked for NaN."""
    obs = reading.obs["obs"]
    # These names have a space, which no field's name has.
    extra = {" obs": obs} if with_obs else {" finite": obs.isfinite().all(dim=1)}
    values = _to_numpy({**reading.values, **extra}, live)
    if with_obs:
        return Reading({"obs": values.pop(" obs")}, values)
    if not values.pop(" finite")[slice(None) if live is None else live].all():
        raise _diverged("the observation")
    return Reading({"obs": np.empty((len(obs), 0))}, values)


def step_to_numpy(stepped: Stepped, live: np.ndarray | None, with_obs: bool = True) -> Stepped:
    ends = {" reward": stepped.native_reward, " terminated": stepped.terminated, " truncated": stepped.truncated}
    reading = reading_to_numpy(Reading(stepped.reading.obs, stepped.reading.values | ends), live, with_obs)
    reward, terminated, truncated = map(reading.values.pop, ends)
    return Stepped(reading, reward, terminated.astype(bool), truncated.astype(bool))


def state_dtype(tensor: torch.Tensor) -> str:
    """The NumPy type that the state holds it in."""
    return "float64" if tensor.is_floating_point() else "bool" if tensor.dtype == torch.bool else "int64"


def _to_numpy(tensors: Tensors, live: np.ndarray | None) -> Arrays:
    """Copies them all as one matrix, since each copy from a GPU has a fixed cost. Rows outside `live` become zero."""
    columns = [tensor.reshape(len(tensor), math.prod(tensor.shape[1:])).double() for tensor in tensors.values()]
    packed = torch.cat(columns, dim=1).cpu().numpy()
    if live is not None:
        packed[~live] = 0.0
    arrays, at, finite = {}, 0, np.isfinite(packed).all()
    for name, tensor in tensors.items():
        array = packed[:, at : (at := at + math.prod(tensor.shape[1:]))].reshape(tensor.shape)
        if not finite and not np.isfinite(array).all():
            raise _diverged(f"`{name.strip()}`")
        arrays[name] = array.astype(state_dtype(tensor))
    return arrays


def _diverged(what: str) -> InputError:
    return InputError("diverged", f"The simulation diverged: {what} holds NaN or infinity; no reward is at fault.")
