"""The task's env, paid by the reward in reward.py."""

import json
import runpy
import sys
from dataclasses import asdict
from pathlib import Path

import gymnasium as gym
import numpy as np

HERE = Path(__file__).resolve().parent
if str(HERE) not in sys.path:
    sys.path.append(str(HERE))

from _runtime.core.combiners import COMBINERS
from _runtime.core.reward import Reward
from _runtime.envs.exported import ExportedProject, InProject
from _runtime.envs.generic import GenericSim
from _runtime.envs.loading import Loader
from _runtime.envs.world import World
from _runtime.envs.wrappers import lift_time_limits

PROJECT = ExportedProject(HERE, json.loads((HERE / "export.json").read_bytes()))
TASK = PROJECT.task
ONLY = np.arange(1)


def make_env(**kwargs):
    """The wrapped env. Keywords, such as `render_mode`, go to the env's factory."""
    PROJECT.prepare()
    with PROJECT:
        return RewardWrapper(InProject(Loader(TASK).env_factory()(**kwargs), PROJECT))


class RewardWrapper(gym.Wrapper):
    """Replaces the env's reward, and applies the task's horizon, end rules and choice of observation."""

    def __init__(self, env):
        super().__init__(env)
        lift_time_limits(env, TASK.horizon)
        with PROJECT:
            loader = Loader(TASK)
            self._sim = GenericSim.of(TASK, loader, [env], tolerant=False)
            self._world = World(TASK, self._sim, loader)
        code = runpy.run_path(str(HERE / "reward.py"))
        self._reward = Reward(code["reward"], code.get("MEMORY"))
        self._combiner = COMBINERS[TASK.parts.combiner]()
        if self._combiner.stateful:
            self._combiner.load(HERE / "combiner.npz")
        if TASK.train.observe:
            self._world.reset(None)
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._world.obs.shape[1:], np.float32)

    def reset(self, *, seed=None, options=None):
        with np.errstate(all="ignore"):
            self._world.restart(ONLY, reading=self._sim.reset(ONLY, None if seed is None else [seed], options))
        self._memory = self._reward.memory(1)
        return self._observation(), self._sim.returned[0][1]

    def step(self, action):
        with np.errstate(all="ignore"):
            moved = self._world.step(self._world.actions.flatten(action)[None])
            terms = self._combiner.shape(self._reward.terms(moved.s, moved.prev, self._memory))
            reward = self._combiner.pay(terms, moved.sparse)
        info = dict(self._sim.returned[0][1])
        info["reward_terms"] = {name: float(value[0]) for name, value in terms.items()}
        info["native_reward"] = self._sim.rewards[0]
        if moved.done[0]:
            info["outcome"] = asdict(self._world.outcome(0))
        return self._observation(), float(reward[0]), bool(moved.s.terminated[0]), bool(moved.s.truncated[0]), info

    def _observation(self):
        return self._world.obs[0] if TASK.train.observe else self._sim.returned[0][0]
