"""Envs whose best policy or value function is known, and walks that do not repeat from their seed."""

import gymnasium as gym
import numpy as np


class Identity(gym.Env):
    """It shows an action, and pays for being given that action back."""

    def __init__(self, kind):
        spaces = {
            "box": gym.spaces.Box(-1.0, 1.0, (2,)),
            "discrete": gym.spaces.Discrete(4),
            "multi": gym.spaces.MultiDiscrete([2, 3]),
        }
        self.action_space = self.observation_space = spaces[kind]

    def reset(self, *, seed=None, options=None):
        self.action_space.seed(seed)
        self.shown = self.action_space.sample()
        return self.shown, {}

    def step(self, action):
        error = np.abs(action - self.shown) if self.shown.dtype.kind == "f" else action != self.shown
        self.shown = self.action_space.sample()
        return self.shown, -float(np.mean(error)), False, False, {}


class Masked(Identity):
    """What it shows is always legal, and each other option is at random. It raises on an illegal one."""

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed) if seed is not None else self.rng
        self.action_space.seed(int(self.rng.integers(2**31)))
        return self.show(), {}

    def step(self, action):
        assert all(legal[option] for legal, option in zip(self.legal, np.ravel(action), strict=True))
        error = np.mean(action != self.shown)
        return self.show(), -float(error), False, False, {}

    def show(self):
        self.shown, space = self.action_space.sample(), self.action_space
        sizes = zip(np.ravel(space.nvec if space.shape else space.n), np.ravel(self.shown), strict=True)
        self.legal = [(self.rng.random(size) < 0.5) | (np.arange(size) == shown) for size, shown in sizes]
        return self.shown

    def action_masks(self):
        return np.concatenate(self.legal)


class Walk(gym.Env):
    """A point that is steered against noise, and falls if it strays. `noise` names the generator that it draws from."""

    action_space, observation_space = gym.spaces.Box(-1.0, 1.0, (1,)), gym.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, noise="own", edge=np.inf):
        self.noise, self.edge, self.level = noise, edge, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level += 1
        self.x = 0.01 * self.level if self.noise == "counter" else self.draw()
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x += 0.2 * float(action[0]) + self.draw()
        return np.array([self.x], np.float32), -abs(self.x), abs(self.x) > self.edge, False, {}

    def draw(self):
        return (np.random if self.noise == "global" else self.np_random).uniform(-0.1, 0.1)


class Levels(gym.Env):
    """A seed starts it afresh. Its noise comes from a generator of its own, and not from `np_random`."""

    def __init__(self, advance=1):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.advance, self.level, self.rng = advance, 0, np.random.RandomState(0)

    def reset(self, *, seed=None, options=None):
        self.level += self.advance
        if seed is not None:
            self.level, self.rng = 0, np.random.RandomState(seed)
        return np.float32([self.level, self.rng.normal()]), {}

    def step(self, action):
        return np.float32([self.level, self.rng.normal()]), float(action[0]), False, False, {}
