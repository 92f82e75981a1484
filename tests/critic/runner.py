"""A runner on a track, whose own reward lies in a helper object. `twist` makes it hard to port in one way."""

import gymnasium as gym
import numpy as np

API_KEY = "a81b7c2d9e4f60113579"
LOG = "/home/someone/logs/run.txt"
FLAG = 1.0


def squared(value):
    return value * value


class Scorer:
    def __init__(self, effort):
        self.effort = effort

    def parts(self, moved, push):
        return {"reward_forward": 3.7219 * moved, "effort_cost": self.effort * squared(push)}


class Runner(gym.Env):
    def __init__(self, twist="", effort=0.0125, alive=0.0):
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.observation_space = gym.spaces.Dict(x=gym.spaces.Box(-np.inf, np.inf, (), np.float32))
        self.twist, self.alive, self.scorer, self.login = twist, alive, Scorer(effort), (API_KEY, LOG)
        self.examiner = 0.6182

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.toll = self.np_random.uniform(-0.1, 0.1), 0.0
        return {"x": np.array(self.x, np.float32)}, {}

    def step(self, action):
        moved = 0.12 * float(action[0])
        self.x += moved
        info = self.scorer.parts(moved, float(action[0]))
        reward = info["reward_forward"] - info["effort_cost"] + self.alive + 5.0 * (self.x >= FLAG)
        if self.twist == "noisy":
            reward += 0.01 * self.np_random.normal()
        if self.twist == "tolled":
            self.toll = 0.5 * self.toll + abs(moved)
            reward -= self.toll
        info |= {"speed": moved / 0.1, "paid": reward, "grade": self.grade()}
        reward = np.array([reward, 1.0]) if self.twist == "vector" else reward
        return {"x": np.array(self.x, np.float32)}, reward, self.x >= FLAG, False, info

    def grade(self):
        return abs(self.x - self.examiner) * 4.4417

    def render(self):
        return "drawn at length"


def doubled():
    return gym.wrappers.TransformReward(Runner(), lambda reward: 2.5 * reward)


class Weighted:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, env):
        return self.weight * env.x


def lean(env):
    return 8.8123 * env.x


class Tabled(Runner):
    def __init__(self):
        super().__init__()
        self.table = [Weighted(0.31), Weighted(0.47), lean]

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, sum(term(self) for term in self.table), *rest


def unrelated():
    return "never reached from step"
