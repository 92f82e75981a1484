"""A gantry in a fume hood picks a glass vial off the bench and stands it on the raised pan of a balance."""

import math

import gymnasium as gym
import numpy as np

HALF_X, HALF_Y, CEILING = 0.30, 0.20, 0.25  # of the hood, in metres
PAN_RADIUS, PAN_HEIGHT = 0.06, 0.03
TRAVEL, JAW_TRAVEL = 0.02, 0.5  # the most in one step
GRASP_RANGE, GRASP_OPENING = 0.04, 0.4
SAFE_DROP = 0.06


class Vial(gym.Env):
    """Actions are the gripper's velocity in x, y and z, and the jaws' (positive closes).

    Heights are those of the vial's base, so the gripper meets a vial on the bench at z = 0. The jaws take the vial
    when they are nearly shut within range of it, and let go when they open. Nothing passes through the balance.
    A vial that falls too far breaks, and touching the hood's glass trips the emergency stop. Both end the episode.
    """

    dt = 0.1

    def __init__(self):
        self.action_space = gym.spaces.Box(-1.0, 1.0, (4,), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (11,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        uniform = self.np_random.uniform
        self.hand = uniform(-0.16, -0.06), uniform(-0.06, 0.06), uniform(0.10, 0.15)
        self.vial = uniform(-0.16, -0.08), uniform(-0.06, 0.06), 0.0
        self.pan = uniform(0.08, 0.14), uniform(-0.05, 0.05), PAN_HEIGHT
        self.opening = 1.0
        self.held = self.broken = self.tripped = self.placed = False
        return self._observe(), self._info()

    def step(self, action):
        dx, dy, dz, close = np.clip(action, -1.0, 1.0).tolist()
        before = self._work_left()
        x, y, z = self.hand
        ahead = x + TRAVEL * dx, y + TRAVEL * dy
        z = min(max(z + TRAVEL * dz, self._surface(x, y)), CEILING)
        if z >= self._surface(*ahead):
            x, y = ahead
        self.hand = x, y, z
        self.tripped = abs(x) > HALF_X or abs(y) > HALF_Y

        self.opening = min(max(self.opening - JAW_TRAVEL * close, 0.0), 1.0)
        was_held = self.held
        self.held = self.opening < GRASP_OPENING and (was_held or math.dist(self.hand, self.vial) < GRASP_RANGE)
        if self.held:
            self.vial = self.hand
        elif was_held:
            surface = self._surface(x, y)
            self.vial = x, y, surface
            self.broken = z - surface > SAFE_DROP
            self.placed = surface > 0 and not self.broken

        failed = self.broken or self.tripped
        reward = 10.0 * (before - self._work_left()) + (self.held - was_held) + 10.0 * self.placed - failed
        return self._observe(), reward, failed or self.placed, False, self._info()

    def _surface(self, x, y):
        return PAN_HEIGHT if math.hypot(x - self.pan[0], y - self.pan[1]) < PAN_RADIUS else 0.0

    def _work_left(self):
        return (
            math.dist(self.hand, self.vial) + math.dist(self.vial, self.pan) + 2 * max(PAN_HEIGHT - self.vial[2], 0.0)
        )

    def _observe(self):
        (x, y, z), vial, pan = self.hand, self.vial, self.pan
        to_vial = vial[0] - x, vial[1] - y, vial[2] - z
        to_pan = pan[0] - vial[0], pan[1] - vial[1], pan[2] - vial[2]
        return np.array([x, y, z, *to_vial, *to_pan, self.opening, self.held], np.float32)

    def _info(self):
        return {"broken": self.broken, "tripped": self.tripped, "placed": self.placed}


def make_env():
    return Vial()
