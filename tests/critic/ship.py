"""A ship that turns and thrusts, and so cannot simply stop or reverse. It must reach a buoy, and stay on the lake."""

import math

import gymnasium as gym
import numpy as np

COAST, LEFT, RIGHT, THRUST = range(4)


class Ship(gym.Env):
    """With `ends_at`, it reports that step as a true end."""

    action_space = gym.spaces.Discrete(4)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (8,))

    def __init__(self, ends_at=None):
        self.ends_at = ends_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random.uniform
        self.place, self.buoy = complex(draw(-0.2, 0.2), -1.0), complex(draw(-0.5, 0.5), 0.8)
        self.velocity, self.heading, self.steps = 0j, draw(0.8, 2.3), 0
        return self.observe(), {"entered": False}

    def step(self, action):
        before = abs(self.buoy - self.place)
        self.heading += {LEFT: 0.4, RIGHT: -0.4}.get(action, 0.0)
        self.velocity = 0.97 * self.velocity + (0.12 * self.nose() if action == THRUST else 0.0)
        self.place += 0.1 * self.velocity
        self.steps += 1
        distance, aground = abs(self.buoy - self.place), max(abs(self.place.real), abs(self.place.imag)) > 1.6
        over = distance < 0.2 or aground or self.steps == self.ends_at
        return self.observe(), math.exp(-2 * distance), over, False, {"entered": before >= 1.5 > distance}

    def nose(self):
        return complex(math.cos(self.heading), math.sin(self.heading))

    def observe(self):
        points = self.place, self.velocity, self.nose(), self.buoy - self.place
        return np.array([part for point in points for part in (point.real, point.imag)], np.float32)
