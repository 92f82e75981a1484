"""Simulators whose arrays are torch tensors, and the adapter that copies what is needed of them to NumPy."""

import math
from collections.abc import Collection, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from ..errors import InputError
from .sim import Arrays, Reading, Sim, Stepped

Tensors = dict[str, torch.Tensor]


class DeviceSim(Sim[torch.Tensor], Protocol):
    """A `Sim` on a torch device. Its tensors need only last until its next call.

    It may step the envs outside the mask `live` too, even after their episode's end. Their rows are not read.
    """

    device: torch.device


@runtime_checkable
class ResetsByMask(Protocol):
    """A `DeviceSim` that can train without waiting for the device."""

    def use_masks(self, seed: int) -> bool:
        """Seed it for training. If this is true, only `reset_where` resets it from now on, and no episode replays."""

    def reset_where(self, mask: torch.Tensor) -> Reading:
        """Start new episodes in the envs that `mask` flags. The rows of the others mean nothing."""

    def require_healthy(self) -> None:
        """Raise what the steps since the last call would have."""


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


def reading_to_numpy(reading: Reading, live: np.ndarray | None = None) -> Reading:
    obs, values, unset = _to_numpy(reading[:3], live)
    return Reading(obs, values, unset)


def step_to_numpy(stepped: Stepped, live: np.ndarray | None) -> Stepped:
    ends = {"reward": stepped.native_reward, "terminated": stepped.terminated, "truncated": stepped.truncated}
    obs, values, ends_now = _to_numpy([*stepped.reading[:2], ends], live)
    reward, terminated, truncated = ends_now.values()
    return Stepped(Reading(obs, values), reward.astype(float), terminated.astype(bool), truncated.astype(bool))


def state_dtype(tensor: torch.Tensor) -> str:
    """The NumPy type that the state holds it in."""
    return "float64" if tensor.is_floating_point() else "bool" if tensor.dtype == torch.bool else "int64"


def _to_numpy(tables: Sequence[Any], live: np.ndarray | None) -> list[Arrays]:
    """Copies them all as one matrix, since each copy from a GPU has a fixed cost. Rows outside `live` become zero."""
    tensors = [tensor.detach() for table in tables for tensor in table.values()]
    packed = torch.cat([t.reshape(len(t), math.prod(t.shape[1:])).double() for t in tensors], dim=1).cpu().numpy()
    if live is not None:
        packed[~live] = 0.0
    copied: list[Arrays] = [{} for _ in tables]
    at, finite = 0, np.isfinite(packed).all()
    for arrays, table in zip(copied, tables, strict=True):
        for name, tensor in table.items():
            array = packed[:, at : (at := at + math.prod(tensor.shape[1:]))].reshape(tensor.shape)
            if not finite and not np.isfinite(array).all():
                raise diverged(name)
            arrays[name] = array.astype(state_dtype(tensor))
    return copied


def diverged(name: str) -> InputError:
    return InputError("diverged", f"The simulation diverged: `{name}` holds NaN or infinity; no reward is at fault.")
