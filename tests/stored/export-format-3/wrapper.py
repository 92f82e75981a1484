"""The task's env, paid by the reward in reward.py.

`s` is the state after a step and `prev` the state before it. Each field is a batch of one, as the task's code expects.
"""

import functools
import importlib.util
import math
import os
import sys
import zlib
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

HERE = Path(__file__).resolve().parent
HORIZON = 20  # steps
TRAINED_UNDER = []  # the env's wrappers, from the outside in
# Wrappers that change nothing that the reward reads.
HARMLESS = [
    "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Monitor", "RecordEpisodeStatistics", "RecordVideo",
    "RenderCollection", "HumanRendering", "InProject",
]


def make_env(**kwargs):
    """The wrapped env. Keywords, such as `render_mode`, go to the env's factory."""
    with PROJECT:
        env = InProject(load("task/line.py").Line(**kwargs))
    env = RewardWrapper(env)
    plain = {"max_episode_steps": HORIZON, "order_enforce": False, "disable_env_checker": True}
    env._cached_spec = EnvSpec("Exported-v0", f"{__name__}:make_env", kwargs=kwargs, **plain)  # for gym.make(env.spec)
    return env


class RewardWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces the env's reward, ends episodes as in training, and measures them.

    An episode is truncated after `horizon` steps, or sooner by the env's own time limit. With None, only by that.
    """

    def __init__(self, env, horizon=HORIZON):
        gym.utils.RecordConstructorArgs.__init__(self, horizon=horizon)
        gym.Wrapper.__init__(self, env)
        require_as_in_training(env)
        self._last_step = horizon or math.inf
        self._monitored = any(type(each).__name__ in ("Monitor", "RecordEpisodeStatistics") for each in wrappers(env))
        self._actions = env.action_space

    def reset(self, *, seed=None, options=None):
        obs, info = self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)
        with np.errstate(all="ignore"):
            self._episode = Episode()
            s = self._state = self._read(obs, info)
            s.success = np.array([False])
        return obs, info

    def step(self, action):
        action = clipped(action, self._actions)
        obs, native_reward, terminated, truncated, info = self.env.step(action)
        episode, prev = self._episode, self._state
        episode.length += 1
        truncated = bool(truncated) or episode.length >= self._last_step
        terminated = bool(terminated)
        with np.errstate(all="ignore"):
            s = self._state = self._read(obs, info)
            episode.measure(s, prev, native_reward)
            reward, terms = self._pay(s, prev)
        episode.paid += reward
        info = {**info, "reward_terms": terms, "native_reward": native_reward}
        if terminated or truncated:
            info["outcome"] = episode.outcome(terminated)
            if self._monitored:  # A monitor under this wrapper has seen only the env's own reward and ends.
                info["episode"] = {"t": 0.0, **info.get("episode", {}), "r": episode.paid, "l": episode.length}
        return obs, reward, terminated, truncated, info

    def _read(self, obs, info):
        """The fields that come from the env."""
        s = SimpleNamespace()
        s.x = np.array(obs["x"], float).reshape(1)
        return s

    def _pay(self, s, prev):
        """The reward and its terms."""
        terms = load("reward.py").reward(s, prev)
        terms = terms if isinstance(terms, dict) else {"reward": terms}
        terms = {name: float(number(value)) for name, value in terms.items()}
        return sum(terms.values()), terms


def is_success(s, prev):
    return s.x >= 1.0


def is_failure(s, prev):
    return s.x < -1.0


def step_score(s, prev):
    return np.minimum(s.x, 1.0)


class Episode:
    """The task's measures, over one episode so far."""

    def __init__(self):
        self.length, self.paid, self.native_return = 0, 0.0, 0.0
        self.streak = self.longest_streak = 0  # steps of success in a row
        self.failed = False
        self.score = 0.0

    def measure(self, s, prev, native_reward):
        """Take in one step. This sets `s.success`."""
        self.native_return += own_number(native_reward)
        self.streak = self.streak + 1 if number(is_success(s, prev)) > 0 else 0
        s.success = np.array([self.streak > 0])
        self.longest_streak = max(self.longest_streak, self.streak)
        failing = number(is_failure(s, prev)) > 0
        self.failed |= failing
        self.score = number(step_score(s, prev))

    def outcome(self, terminated):
        return {
            "length": self.length,
            "success": self.longest_streak >= 1 and not self.failed,
            "success_at_end": self.streak >= 1 and not self.failed,
            "failed": self.failed,
            "score": float(self.score),
            "native_return": self.native_return,
            "terminated": terminated,
            "lost": False,
            "rules": {},
        }


def require_as_in_training(env):
    """Refuse an env that would show the reward other observations or actions than it was written for."""
    passive = (gym.Wrapper.step, gym.Wrapper.reset)
    found = [type(each).__name__ for each in wrappers(env) if (type(each).step, type(each).reset) != passive]
    found = [name for name in found if name not in HARMLESS]
    if found != TRAINED_UNDER:
        raise ValueError(
            f"The env under RewardWrapper has the wrappers {found}, but in training it had {TRAINED_UNDER}. That may "
            "change what the reward reads. Put any others around RewardWrapper, as in Other(RewardWrapper(env))."
        )


def wrappers(env):
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


# The modules under task/, and the folders that they are imported from.
MODULES = ["line"]
ROOTS = [str(HERE / "task")]


class Project:
    """Within it, relative paths start from the task's folder, and MODULES stand in for any of the caller's."""

    def __init__(self):
        self._folder, self._modules = HERE / "task", {}

    def find_spec(self, name, path=None, target=None):
        return PathFinder.find_spec(name, ROOTS) if path is None and name in MODULES else None

    def __enter__(self):
        self._swap()
        sys.meta_path.insert(0, self)

    def __exit__(self, *_):
        sys.meta_path.remove(self)
        self._swap()

    def _swap(self):
        folder = os.getcwd()
        os.chdir(self._folder)
        modules = {name: sys.modules.pop(name) for name in MODULES if name in sys.modules}
        sys.modules.update(self._modules)
        self._folder, self._modules = folder, modules


PROJECT = Project()


class InProject(gym.Wrapper):
    """Makes each call within the project, as an env may open or import more of it at any time."""

    def reset(self, **kwargs):
        with PROJECT:
            return self.env.reset(**kwargs)

    def step(self, action):
        with PROJECT:
            return self.env.step(action)

    def render(self):
        with PROJECT:
            return self.env.render()

    def close(self):
        with PROJECT:
            self.env.close()


@functools.cache
def load(place):
    """A file of this folder as a module, under a name that none of the caller's modules has."""
    path = HERE / place
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{zlib.crc32(bytes(path)):08x}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def clipped(action, space):
    """The action within its bounds, as it was applied in training."""
    action = np.asarray(action).reshape(space.shape)
    return np.asarray(np.minimum(np.maximum(action, space.low), space.high), space.dtype)


def number(value):
    return np.asarray(value).item()


def own_number(reward):
    """The env's own reward, or NaN if that is not one number."""
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError, RuntimeError):
        return math.nan
