"""SB3's normaliser of observations and returns, with its statistics brought up to date in batches."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

MOST_HELD = 32
PIXEL_SD = 0.25


class Normaliser(VecNormalize):
    """Updating a mean and variance costs the same for 16 rows as for 500, so rows are held until they add 3%."""

    def __init__(self, env: Any, gamma: float) -> None:
        super().__init__(env, gamma=gamma)
        self._held: list[tuple[np.ndarray, np.ndarray]] = []
        self._due, self._pixels = 1, sum(map(math.prod, env.images))

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        assert isinstance(obs, np.ndarray)
        self.old_obs, self.old_reward = obs, rewards
        returns = self.returns * self.gamma + rewards
        self._held.append((obs, returns))
        if len(self._held) >= self._due:
            self._catch_up()
        self.returns = np.where(dones, 0.0, returns)
        for env in dones.nonzero()[0]:
            infos[env]["terminal_observation"] = self._scaled(infos[env]["terminal_observation"])
        scaled = np.minimum(np.maximum(rewards * self._reward_scale, -self.clip_reward), self.clip_reward)
        return self._scaled(obs), scaled, dones, infos

    def _catch_up(self) -> None:
        seen: Any = self.obs_rms
        for statistics, rows in zip((seen, self.ret_rms), zip(*self._held, strict=True), strict=True):
            statistics.update(np.concatenate(rows, dtype=float))
        # A pixel that seldom changes must not be amplified.
        seen.var[: self._pixels] = PIXEL_SD**2
        self._held, self._due = [], min(MOST_HELD, 1 + int(0.03 * seen.count / self.num_envs))
        self._mean, self._scale = seen.mean, 1 / np.sqrt(seen.var + self.epsilon)
        self._reward_scale = 1 / np.sqrt(self.ret_rms.var + self.epsilon)

    def _scaled(self, obs: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum((obs - self._mean) * self._scale, -self.clip_obs), self.clip_obs, dtype=np.float32)
