"""A world as the policies meet it: observations and actions are tensors on their device."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ...envs.device import Hosted, Moved, Shown
from ...envs.task_env import TaskEnv, Transition


class Floor(Protocol):
    """`obs` lasts until the next call."""

    obs: Tensor

    def restart(self, ids: np.ndarray, seeds: list[int] | None = None) -> None: ...

    def step(self, chosen: Tensor, live: np.ndarray | None) -> Transition:
        """`chosen` are the policies' outputs, within their space."""


def open_floor(task_env: TaskEnv, device: torch.device) -> Floor:
    # The fields in `observe` are worked out on the host.
    resident = isinstance(task_env.sim, Hosted) and not task_env.task.train.observe
    return DeviceFloor(task_env) if resident else HostFloor(task_env, device)


class HostFloor:
    def __init__(self, task_env: TaskEnv, device: torch.device) -> None:
        self._world, self._device = task_env, device

    def restart(self, ids: np.ndarray, seeds: list[int] | None = None) -> None:
        self._world.restart(ids, seeds)
        self.obs = torch.as_tensor(self._world.obs, device=self._device)

    def step(self, chosen: Tensor, live: np.ndarray | None) -> Transition:
        moved = self._world.step(self._world.actions.decode(chosen.cpu().numpy()), live)
        self.obs = torch.as_tensor(self._world.obs, device=self._device)
        return moved


class DeviceFloor:
    """Observations and actions reach the host only if a reward or a measure reads them."""

    def __init__(self, task_env: TaskEnv) -> None:
        assert isinstance(task_env.sim, Hosted)
        self._world, self._sim, actions = task_env, task_env.sim, task_env.actions
        self._with_obs, self._with_action = "obs" in task_env.needs, "action" in task_env.needs
        self._unread = np.tile(actions.idle, (task_env.num_envs, 1))
        middle, top = (actions.from_unit(np.full(actions.low.shape, unit)) for unit in (0.0, 1.0))
        self._middle, self._half, self._low, self._high = map(
            self._tensor, (middle, top - middle, actions.low, actions.high)
        )
        self.obs = self._tensor(np.zeros((task_env.num_envs, *(self._sim.observation_space.shape or ()))))

    def restart(self, ids: np.ndarray, seeds: list[int] | None = None) -> None:
        shown = self._sim.inner.reset(ids, seeds)
        self.obs[torch.as_tensor(ids, device=self.obs.device)] = shown.obs.float()
        self._world.restart(ids, reading=self._sim.reading(shown, self._with_obs))

    def step(self, chosen: Tensor, live: np.ndarray | None) -> Transition:
        applied = torch.addcmul(self._middle, self._half, chosen).clamp_(self._low, self._high)
        shown, *ends = self._sim.inner.step(applied, live)
        self.obs.copy_(shown.obs)
        values = {**shown.values, "action": applied} if self._with_action else shown.values
        stepped = self._sim.stepped(Moved(Shown(shown.obs, values), *ends), live, self._with_obs)
        return self._world.follow(stepped.reading.values.pop("action", self._unread), stepped)

    def _tensor(self, array: Any) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self._sim.inner.device)
