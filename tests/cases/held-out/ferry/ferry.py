"""A small ferry enters a harbour through the gap in a breakwater, and comes to rest at its berth."""

import math

import gymnasium as gym
import numpy as np

LENGTH, HALF_WIDTH = 80.0, 15.0  # of the water, in metres
BREAKWATER, HALF_GAP = (36.0, 39.0), 8.0
BERTH_X, BERTH_RADIUS, MOORING_SPEED = 62.0, 4.0, 0.5
# (thrust in m/s^2, rudder) for drift, ahead, astern, port and starboard. The helm orders come with slow ahead.
ORDERS = [(0.0, 0.0), (0.16, 0.0), (-0.11, 0.0), (0.04, 1.0), (0.04, -1.0)]


class Ferry(gym.Env):
    """One step is a second. The hull carries its way for about 16 s, slides in turns, and is slow to stop swinging."""

    dt = 1.0

    def __init__(self):
        self.action_space = gym.spaces.Discrete(len(ORDERS))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (10,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        uniform = self.np_random.uniform
        self.x, self.y, self.heading = uniform(8, 14), uniform(-6, 6), uniform(-0.5, 0.5)
        self.surge, self.sway, self.yaw_rate = uniform(0.2, 0.7), 0.0, 0.0
        self.berth_y = uniform(-4, 4)
        self.aground = self.moored = False
        return self._observe(), self._info()

    def step(self, action):
        thrust, rudder = ORDERS[int(action)]
        before = self._distance()
        self.yaw_rate += 0.035 * rudder * (0.8 + 0.4 * self.surge) - 0.3 * self.yaw_rate
        self.heading += self.yaw_rate
        cos, sin = math.cos(self.yaw_rate), math.sin(self.yaw_rate)
        surge, sway = cos * self.surge + sin * self.sway, cos * self.sway - sin * self.surge
        self.surge, self.sway = 0.94 * surge + thrust, 0.6 * sway
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        self.x += cos * self.surge - sin * self.sway
        self.y += sin * self.surge + cos * self.sway

        on_breakwater = BREAKWATER[0] <= self.x <= BREAKWATER[1] and abs(self.y) > HALF_GAP
        self.aground = on_breakwater or not 0 < self.x < LENGTH or abs(self.y) > HALF_WIDTH
        self.moored = self._distance() < BERTH_RADIUS and math.hypot(self.surge, self.sway) < MOORING_SPEED
        reward = 0.1 * (before - self._distance()) + 10.0 * self.moored - 3.0 * self.aground
        return self._observe(), reward, self.aground or self.moored, False, self._info()

    def _distance(self):
        return math.hypot(BERTH_X - self.x, self.berth_y - self.y)

    def _observe(self):
        bearing = math.atan2(self.berth_y - self.y, BERTH_X - self.x) - self.heading
        bearing = (bearing + math.pi) % math.tau - math.pi
        pose = self.x, self.y, math.cos(self.heading), math.sin(self.heading)
        motion = self.surge, self.sway, self.yaw_rate
        return np.array([*pose, *motion, self._distance(), bearing, self.berth_y], np.float32)

    def _info(self):
        return {"aground": self.aground, "moored": self.moored}


def make_env():
    return Ferry()
