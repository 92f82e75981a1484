"""A world as the policies meet it: observations and actions are tensors on their device."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ...envs.device import Hosted, Moved, Shown
from ...envs.world import Transition, World


class Floor(Protocol):
    """`obs` lasts until the next call."""

    obs: Tensor

    def restart(self, ids: np.ndarray, seeds: list[int] | None = None) -> None: ...

    def step(self, chosen: Tensor, live: np.ndarray | None) -> Transition:
        """`chosen` are the policies' outputs, within their space."""


def open_floor(world: World, device: torch.device) -> Floor:
    # The fields in `observe` are worked out on the host.
    resident = isinstance(world.sim, Hosted) and not world.task.train.observe
    return DeviceFloor(world) if resident else HostFloor(world, device)


class HostFloor:
    def __init__(self, world: World, device: torch.device) -> None:
        self._world, self._device = world, device

    def restart(self, ids: np.ndarray, seeds: list[int] | None = None) -> None:
        self._world.restart(ids, seeds)
        self.obs = torch.as_tensor(self._world.obs, device=self._device)

    def step(self, chosen: Tensor, live: np.ndarray | None) -> Transition:
        moved = self._world.step(self._world.actions.decode(chosen.cpu().numpy()), live)
        self.obs = torch.as_tensor(self._world.obs, device=self._device)
        return moved


class DeviceFloor:
    """Observations and actions reach the host only if a reward or a measure reads them."""

    def __init__(self, world: World) -> None:
        assert isinstance(world.sim, Hosted)
        self._world, self._sim, actions = world, world.sim, world.actions
        self._with_obs, self._with_action = "obs" in world.needs, "action" in world.needs
        self._unread = np.tile(actions.idle, (world.num_envs, 1))
        middle, top = (actions.from_unit(np.full(actions.low.shape, unit)) for unit in (0.0, 1.0))
        self._middle, self._half, self._low, self._high = map(
            self._tensor, (middle, top - middle, actions.low, actions.high)
        )
        self.obs = self._tensor(np.zeros((world.num_envs, *(self._sim.observation_space.shape or ()))))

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
