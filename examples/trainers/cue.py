"""A task that needs memory: a cue is shown once, and must be named some steps later."""

import gymnasium as gym
import numpy as np

DELAY = 5


class Cue(gym.Env):
    """The observation is the cue, which is -1 or 1 at the start and then 0, and whether the answer is due."""

    def __init__(self):
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.waited = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1, 0]), {"right": False}

    def step(self, action):
        answered, self.waited = self.waited == DELAY, self.waited + 1
        right = answered and action == self.cue
        return np.float32([0, self.waited == DELAY]), float(right), answered, False, {"right": right}
