"""A locomotion env's rules and fields, on MuJoCo Warp's physics."""

from collections.abc import Callable, Collection, Sequence

import gymnasium as gym
import numpy as np
import torch

from ..device import Moved, Shown
from ..locomotion import Motion
from ..stand_in import StandIn
from .physics import Physics


class WarpSim(StandIn):
    """A `DeviceSim` for an env that `why_not` accepts. A seed gives the real env's start, rounded to float32."""

    name = "warp"

    def __init__(self, make_env: Callable[[], gym.Env], num_envs: int, device: torch.device) -> None:
        super().__init__(make_env, num_envs, torch)
        self.device, rules = device, self._rules
        self._physics = Physics(self._model, num_envs, rules.env.frame_skip, rules.uses_forces, device)
        arrays = self._physics.arrays
        self._now = Motion(arrays["qpos"], arrays["qvel"], arrays["cfrc_ext"] if rules.uses_forces else None)
        self._x = arrays["qpos"][:, 0] if rules.tracked is None else arrays["xpos"][:, rules.tracked, 0]
        self._last_x = self._x.clone()
        self._never = torch.zeros(num_envs, dtype=torch.bool, device=device)

    def select(self, names: Collection[str]) -> None:
        self._maths.select(names)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Shown:
        starts = torch.tensor(np.hstack(self._starts(ids, seeds)), dtype=torch.float32, device=self.device)
        qpos, qvel = starts.split([self._model.nq, self._model.nv], dim=1)
        rows, needs = torch.tensor(ids, dtype=torch.int64, device=self.device), self._maths.needs
        self._physics.place(rows, qpos, qvel)
        self._physics.refresh(needs if self._rules.tracked is None else {*needs, "xpos"})
        self._last_x[rows] = self._x[rows]
        forces = qpos.new_zeros((len(ids), self._model.nbody, 6)) if self._rules.uses_forces else None
        values = self._maths.views({need: self._physics.arrays[need][rows] for need in needs})
        return Shown(self._rules.observe(Motion(qpos, qvel, forces)), values)

    def step(self, actions: torch.Tensor, live: np.ndarray | None) -> Moved:
        """Every env is stepped: a graph has a fixed size."""
        self._require_shape(actions)
        self._physics.advance(actions)
        moved = self._x - self._last_x
        self._last_x.copy_(self._x)
        self._physics.refresh(self._maths.needs)
        shown = Shown(self._rules.observe(self._now), self._maths.views(self._physics.arrays))
        reward, terminated = self._rules.judge(self._now, moved, actions)
        # Last, since it waits for the device.
        self._physics.require_sound(live)
        return Moved(shown, reward, terminated, self._never)

    def close(self) -> None:
        """The device's memory is freed with this object."""
