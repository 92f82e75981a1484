"""A task whose fields, measures, ends and tallies are worked out on the simulator's device, with no wait at a step."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..reward.program import State
from ..task.settings import Task
from .device import NumpyAdapter, diverged, state_dtype
from .device_array import DeviceArray, to_device, to_host
from .loading import Loader
from .sim import Arrays, Reading, Stepped
from .task_env import TaskEnv


class DeviceTaskEnv(TaskEnv):
    """Its arrays are `DeviceArray`s. The caller steps the simulator and has it `follow`, and restarts envs by a mask.

    Nothing looks at a value until `require_finite`.
    """

    def __init__(self, task: Task, sim: NumpyAdapter, reads: Collection[str] | None) -> None:
        super().__init__(task, sim, Loader(task), reads)

        def moved(array: np.ndarray) -> Any:
            return to_device(array, sim.inner.device)

        self.tracker = self.tracker.with_tallies(list(map(moved, self.tracker.tallies)))
        self._constants = {name: moved(value) for name, value in self._constants.items()}
        for formula in self.formulas:
            formula.memory._convert(moved)
        self._watched, self._may_be_nan = self._may_be_nan, []
        self._unchecked: list[Arrays] = []

    def require_finite(self) -> None:
        """Of the steps since this was last called. It waits for the device."""
        steps, self._unchecked = self._unchecked, []
        names = [name for name, value in steps[0].items() if value.dtype.kind == "f"]
        columns = {name: np.stack([step[name] for step in steps]) for name in names}
        flags = [np.isnan(c).any() if name in self._derived else ~np.isfinite(c).all() for name, c in columns.items()]
        if name := next((name for name, bad in zip(names, to_host(np.stack(flags)), strict=True) if bad), None):
            remedy = "Mend the field, or say what NaN means there, with np.isnan or np.nan_to_num."
            nan = InputError("bad-field", f"The field `{name}` is NaN, and a measure reads it. {remedy}")
            raise nan if name in self._derived else diverged(name.strip())

    def _require_finite(self, obs: np.ndarray) -> np.ndarray:
        names = (self.needs & self.sim.fields.keys()) | (self._values.keys() & self._watched)
        self._unchecked.append({" obs": obs, **{name: self._values[name] for name in sorted(names)}})
        return obs


def wrapped(reading: Reading) -> Reading:
    """A copy of a reading of tensors, as `DeviceArray`s in the types of the state."""

    def copied(tensors: Any) -> dict[str, Any]:
        return {name: DeviceArray(t.to(getattr(torch, state_dtype(t)), copy=True)) for name, t in tensors.items()}

    obs = {name: DeviceArray(tensor.clone()) for name, tensor in reading.obs.items()}
    return Reading(obs, copied(reading.values), copied(reading.unset))


def wrapped_step(stepped: Stepped) -> Stepped:
    ends = (DeviceArray(flags.to(torch.bool, copy=True)) for flags in (stepped.terminated, stepped.truncated))
    return Stepped(wrapped(stepped.reading), DeviceArray(stepped.native_reward.to(torch.float64, copy=True)), *ends)


def converted(part: Any, convert: Callable[[Any], Any]) -> Any:
    """A state, a dict of arrays or an array, with each array converted."""
    if isinstance(part, State):
        return State(converted(vars(part), convert))
    return {name: convert(array) for name, array in part.items()} if isinstance(part, dict) else convert(part)


def converted_reading(reading: Reading, convert: Callable[[Any], Any]) -> Reading:
    return Reading(*(converted(table, convert) for table in reading[:3]))
