"""Envs with every kind of space, field and wrapper that a generated wrapper has code for."""

import enum

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MEMORY = {"visits": 0, "best": -np.inf}


class Market(gym.Env):
    """Its observation and action have parts of every kind. Coins come and go, and some keys of `info` do too."""

    observation_space = spaces.Dict(
        pos=spaces.Box(-np.inf, np.inf, (2,), np.float32),
        step=spaces.Discrete(40, start=-1),
        more=spaces.Dict(
            dials=spaces.MultiDiscrete([2, 3]), flags=spaces.MultiBinary(2), count=spaces.Box(0, 99, (), int)
        ),
        note=spaces.Text(5),
    )
    action_space = spaces.Dict(
        move=spaces.Box(np.float32([-1, 0]), np.float32([3, np.inf])),
        tool=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    )

    def __init__(self, label=""):
        self.label = label

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pos, self.time, self.coins = self.np_random.normal(size=2), 0, {}
        return self._obs(), {}

    def step(self, action):
        self.pos, self.time = self.pos + 0.2 * action["move"] * action["tool"][0], self.time + 1
        name = "abcde"[self.np_random.integers(5)]
        self.coins = (
            {**self.coins, name: self.np_random.normal(size=2)} if self.coins.pop(name, None) is None else self.coins
        )
        info = {"speed": self.np_random.random()} if self.time == 1 or self.time % 5 else {}
        info |= {"hits": 2} if self.time % 4 == 0 else {}
        return self._obs(), np.array([self.pos[0]]), bool(self.pos[0] < -2), False, info

    def _obs(self):
        more = {"dials": np.array([self.time % 2, self.time % 3]), "flags": np.int8(self.pos > 0), "count": self.time}
        return {"pos": np.float32(self.pos), "step": self.time - 1, "more": more, "note": "hi"}


class Drift(gym.Env):
    """Its position is far from zero, and it reports running out of time at step 12 as `terminated`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-2.0, 2.0, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.normal(0, 0.1), 0
        return np.array([5e6 + self.x, 0.0]), {}

    def step(self, action):
        self.x, self.time = self.x + 0.2 * float(action[0]), self.time + 1
        return np.array([5e6 + self.x, self.time]), self.x, self.time == 12, False, {}


class Timed(Drift):
    """It terminates at step `last`."""

    def __init__(self, dt=0.1, last=12):
        self.dt, self.last = dt, last

    def step(self, action):
        obs, reward, *_ = super().step(action)
        return obs, reward, self.time == self.last, False, {"side": Side(int(self.x > 0))}


class Jittery(Timed):
    def reset(self, *, seed=None, options=None):
        self.dt = 0.1 * (1 + (seed or 0) % 2)
        return super().reset(seed=seed)


class Side(enum.Enum):
    LEFT, RIGHT = 0, 1


def normalised():
    return gym.wrappers.NormalizeObservation(gym.wrappers.TimeLimit(Drift(), 5))


class Camera(gym.Env):
    observation_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 255, (16, 20, 3), np.uint8)])
    action_space = spaces.MultiDiscrete([3, 2], start=[1, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(np.ones(2))[::4]

    def step(self, action):
        image, legal = self.np_random.integers(0, 256, (16, 20, 3), np.uint8), self.np_random.integers(3)
        info = {"action_mask": (np.arange(3) != legal, np.ones(2))}
        return (int(legal), image), float(action.sum()), False, False, info


def often_right(s, prev, mem):
    mem.visits += 0.5 * (s.x > 0)
    mem.best = np.maximum(mem.best, s.x)
    return mem.visits + mem.best > 1.5


def place(env):
    return env.x
