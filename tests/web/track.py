"""A point that learns to run along a track within a few thousand steps, and can be filmed."""

import gymnasium as gym
import numpy as np


class Track(gym.Env):
    def __init__(self, render_mode=None):
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 4}
        self.render_mode = render_mode
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.observation_space = gym.spaces.Dict(x=gym.spaces.Box(-np.inf, np.inf, (), np.float64))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.1, 0.1)
        return {"x": np.array(self.x)}, {}

    def step(self, action):
        self.x += 0.12 * float(action[0])
        return {"x": np.array(self.x)}, float(action[0]), self.x >= 1.0, False, {}

    def render(self):
        picture = np.full((180, 320, 3), 235, np.uint8)
        picture[100:104], picture[60:100, 268:272] = 120, (20, 140, 90)
        at = int(np.clip(70 + 200 * self.x, 12, 308))
        picture[76:100, at - 12 : at + 12] = (40, 90, 200)
        return picture
