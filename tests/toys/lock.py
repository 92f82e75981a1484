"""A combination lock that opens after six right actions in a row, in any kind of action space."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

# Each space, and its right action as a flat row.
KINDS = {
    "box": (spaces.Box(0.0, 10.0, (2, 2), np.float32), [1, 9, 10, 3]),
    "discrete": (spaces.Discrete(9, start=-3), [-2]),
    "multi": (spaces.MultiDiscrete([3, 4], start=[1, 0]), [3, 2]),
    "binary": (spaces.MultiBinary(3), [1, 0, 1]),
    "dict": (spaces.Dict(a=spaces.Box(-2.0, 2.0, (1,), np.float32), b=spaces.Discrete(4)), [1.5, 3]),
}


class Lock(gym.Env):
    def __init__(self, kind="discrete"):
        self.action_space, self.right = KINDS[kind]
        self.observation_space = spaces.Dict(
            turns=spaces.Box(0, 6, (), np.float64), tag=spaces.Box(0, 1, (), np.float64)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turns, self.tag = 0, self.np_random.random()
        return self.obs(), {}

    def obs(self):
        return {"turns": np.array(float(self.turns)), "tag": np.array(self.tag)}

    def step(self, action):
        assert self.action_space.contains(action), action
        row = np.hstack(list(action.values())) if isinstance(action, dict) else np.ravel(action)
        self.turns = self.turns + 1 if np.allclose(row, self.right, atol=0.01) else 0
        return self.obs(), float(self.turns), self.turns == 6, False, {}


class MaskedLock(Lock):
    """The last action is never legal."""

    def action_masks(self):
        return np.arange(9) < 8

    def step(self, action):
        assert action != 5
        return super().step(action)
