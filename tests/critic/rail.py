"""A cart on a rail, with the oddities that a search for exploits must bear."""

import gymnasium as gym
import numpy as np


class Rail(gym.Env):
    """It never stands quite still. It may ignore its seed."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, speed=0.1, spread=0.05, unseeded=False):
        self.speed, self.spread = speed, spread
        self.own_rng = np.random.default_rng(0) if unseeded else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = (self.own_rng or self.np_random).uniform(-self.spread, self.spread)
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x += self.speed * float(action[0]) + 1e-5
        return np.array([self.x], np.float32), 0.0, False, False, {}
