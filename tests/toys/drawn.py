"""A point on a line that draws itself as a white bar. The variable DRAWN_FAULT makes it misbehave."""

import os

import gymnasium as gym
import numpy as np


class Drawn(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.observation_space = gym.spaces.Dict(x=gym.spaces.Box(-np.inf, np.inf, (), np.float64))
        self.render_mode, self.fault = render_mode, os.environ.get("DRAWN_FAULT")
        self.own_stream = np.random.default_rng(7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = (self.own_stream if self.fault == "ignores-seed" else self.np_random).uniform(-0.5, 0.5)
        return {"x": np.array(self.x)}, {}

    def step(self, action):
        self.x += 0.05 * float(action[0])
        return {"x": np.array(self.x)}, 0.0, False, False, {}

    def render(self):
        if self.fault == "crashes":
            os.abort()
        if self.fault == "blind" or self.render_mode != "rgb_array":
            return None
        # From -2 to 2, in a picture with odd sides.
        picture = np.zeros((41, 401, 3), np.uint8)
        at = round(200 + 100 * self.x)
        picture[:, at - 3 : at + 4] = 255
        return picture


def make():
    """A factory that takes no `render_mode`."""
    return Drawn()
