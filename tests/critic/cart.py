import gymnasium as gym
import numpy as np


class Cart(gym.Env):
    """`speed` is clipped to 0..1 without saying so, `charge` is declared 0..1, and `sway` is free.

    A `gate` stops the cart there, so that it never arrives.
    """

    observation_space = gym.spaces.Box(
        np.array([-np.inf, -np.inf, 0, -np.inf], np.float32), np.array([np.inf, np.inf, 1, np.inf], np.float32)
    )
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, gate=np.inf):
        self.gate = gate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.speed, self.charge, self.sway = self.np_random.uniform(0, 0.1), 0.0, 0.9, 0.0
        return self.see()

    def see(self):
        info = {"bumped": abs(self.sway) > 9, "laps": int(self.x > 4)}
        return np.array([self.x, self.speed, self.charge, self.sway], np.float32), info

    def step(self, action):
        self.speed = np.clip(self.speed + 0.5 * action[0], 0, 1)
        self.x = min(self.x + self.speed, self.gate)
        self.charge -= 0.01 * abs(action[0])
        self.sway += 0.02 * action[1]
        obs, info = self.see()
        return obs, 0.0, bool(self.x > 8), False, info


class Truncating(Cart):
    """It truncates for the `cause` named. An `unseeded` one draws its start and its data without the seed."""

    unseeded = np.random.default_rng(0)

    def __init__(self, cause, seeded=True):
        super().__init__(gate=3.0 if cause != "arrival" else np.inf)
        self.cause, self.seeded = cause, seeded

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rows_left = (self.np_random if self.seeded else self.unseeded).integers(5, 30)
        self.x = self.x if self.seeded else self.unseeded.uniform(0, 0.1)
        return self.see()

    def step(self, action):
        obs, reward, arrived, _, info = super().step(action)
        self.rows_left -= 1
        cut = {"crash": abs(self.sway) > 0.04, "data": self.rows_left == 0, "arrival": arrived}[self.cause]
        return obs, reward, False, bool(cut), info


class Slippery(Cart):
    """Every start is the same, and chance touches only the result of a push."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0.0
        return self.see()

    def step(self, action):
        return super().step(action * self.np_random.uniform())
