"""Envs whose response to actions is known."""

import gymnasium as gym
import numpy as np


class Arm(gym.Env):
    """A hand that moves by `speed` a step within its `walls`, and stays where it is left.

    With `gravity` it sinks, with `clock` the time is observed too, and beyond `edge` the episode ends.
    """

    action_space = gym.spaces.Box(-1.0, 1.0, (2,))

    def __init__(self, speed=0.02, gravity=0.0, clock=False, edge=np.inf, scale=1.0, walls=1.0, breaks_at=np.inf):
        self.speed, self.gravity, self.clock, self.edge, self.scale = speed, gravity, clock, edge, scale
        self.walls, self.breaks_at = walls, breaks_at
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (5,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.goal = self.np_random.uniform(-0.05, 0.05, 2), self.np_random.uniform(-0.8, 0.8, 2)
        self.steps = 0
        return self.look(), {}

    def step(self, action):
        self.hand = np.clip(self.hand + self.speed * action - self.gravity, -self.walls, self.walls)
        self.steps += 1
        if abs(self.hand).max() > self.breaks_at:
            raise RuntimeError("out of reach")
        return self.look(), -np.linalg.norm(self.hand - self.goal), bool(abs(self.hand[0]) > self.edge), False, {}

    def look(self):
        return self.scale * np.float32([*self.hand, *self.goal, self.clock * self.steps])
