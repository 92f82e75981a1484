"""A batch of planar drones in plain torch. It is a Gymnasium `VectorEnv`, and never makes the host wait for a GPU."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

GRAVITY, DRAG, SPIN_DRAG = 9.81, 0.3, 1.0
# The angular acceleration, in rad/s^2, from a difference of 1 between the rotors' actions.
TURNING = 8.0
HALF_WIDTH, CEILING, MOST_TILT = 4.0, 5.0, 1.5
# The ranges of a start: x, z, tilt, their velocities, and the target's x and z.
LOWEST, HIGHEST = (-2, 1.5, -0.5, -1, -1, -1, -2, 1), (2, 3.5, 0.5, 1, 1, 1, 2, 4)


class Drones(VectorEnv):
    """Each has a left and a right rotor, which hold it up at the action 0. Tilt is positive towards +x."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    dt, max_episode_steps = 0.05, 100

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        self.num_envs, self._device, self._generator = num_envs, device, torch.Generator(device)
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (8,))
        self.single_action_space = gym.spaces.Box(-1.0, 1.0, (2,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._lowest, self._highest = torch.tensor([LOWEST, HIGHEST], device=device)
        self._state = torch.zeros(num_envs, 8, device=device)
        self._steps = torch.zeros(num_envs, dtype=torch.int64, device=device)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Tensor, dict[str, Any]]:
        if seed is not None:
            self._generator.manual_seed(seed)
        mask = (options or {}).get("reset_mask", self._steps >= 0)
        self._restart(torch.as_tensor(mask, device=self._device))
        return self._observe(), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        left, right = actions.clamp(-1, 1).unbind(1)
        pose, velocity, target = self._state.split([3, 3, 2], dim=1)
        thrust, tilt = GRAVITY * (1 + (left + right) / 2), pose[:, 2]
        along_x, along_z = thrust * tilt.sin() - DRAG * velocity[:, 0], thrust * tilt.cos() - DRAG * velocity[:, 1]
        turning = TURNING * (left - right) - SPIN_DRAG * velocity[:, 2]
        velocity = velocity + self.dt * torch.stack([along_x, along_z - GRAVITY, turning], dim=1)
        pose = pose + self.dt * velocity
        self._state, self._steps = torch.cat([pose, velocity, target], dim=1), self._steps + 1

        x, z, tilt = pose.unbind(1)
        crashed = (x.abs() > HALF_WIDTH) | (z < 0) | (z > CEILING) | (tilt.abs() > MOST_TILT)
        truncated, final_obs = self._steps >= self.max_episode_steps, self._observe()
        distance = (target - pose[:, :2]).norm(dim=1)
        reward = 1 / (1 + distance) + (-4 * distance).exp() - 0.02 * velocity.norm(dim=1)
        self._restart(crashed | truncated)
        return self._observe(), reward, crashed, truncated, {"final_obs": final_obs}

    def _restart(self, mask: Tensor) -> None:
        drawn = torch.rand(self._state.shape, generator=self._generator, device=self._device)
        self._state = torch.where(mask[:, None], self._lowest + drawn * (self._highest - self._lowest), self._state)
        self._steps = self._steps * ~mask

    def _observe(self) -> Tensor:
        return torch.cat([self._state[:, :6], self._state[:, 6:] - self._state[:, :2]], dim=1)
