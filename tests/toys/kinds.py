"""Envs of the kinds that users bring."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv


class Lamp(gym.Env):
    """A lamp lights on the left or the right of the picture, and the action should name its side."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Dict(
        camera=gym.spaces.Box(0, 255, (20, 24, 3), np.uint8), clock=gym.spaces.Box(0, 9, (1,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, row = self.np_random.integers(2), self.np_random.integers(16)
        camera = np.zeros((20, 24, 3), np.uint8)
        camera[row : row + 4, 4 + 12 * self.side : 8 + 12 * self.side, 0] = 255
        return {"camera": camera, "clock": np.ones(1, np.float32)}, {}

    def step(self, action):
        right = action == self.side
        return self.reset()[0], 0.0, False, False, {"right": right}


class Noise(gym.Env):
    def __init__(self, action_space):
        self.action_space, self.observation_space = action_space, gym.spaces.Box(-9, 9, (5,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=5).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], float(np.sum(action)), self.np_random.random() < 0.1, False, {}


class Slider(MujocoEnv):
    def __init__(self):
        super().__init__(str(Path(__file__).with_name("slider.xml")), 2, gym.spaces.Box(-np.inf, np.inf, (2,), float))

    def reset_model(self):
        self.set_state(self.np_random.uniform(-0.1, 0.1, 1), np.zeros(1))
        return self.state_vector()

    def step(self, action):
        self.do_simulation(action, self.frame_skip)
        return self.state_vector(), 0.0, False, False, {}


def wrapped_slider():
    return gym.wrappers.FrameStackObservation(gym.wrappers.TimeLimit(Slider(), 15), 2)


class Crowd:
    possible_agents = ("a", "b")
