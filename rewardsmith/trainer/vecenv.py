"""A world and a reward, as the vector env that Stable-Baselines3 trains on."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from ..envs.world import World
from .curves import Curves
from .paying import Payer


class RewardedEnv(VecEnv):
    """Episodes start from `seeds` at the first reset. A cut by the time limit is flagged for bootstrapping."""

    def __init__(self, world: World, payer: Payer, seeds: Sequence[int], beat: Callable[[], None]) -> None:
        self._world, self._payer, self._beat = world, payer, beat
        self.curves, self.images = Curves(world.num_envs), world.images
        world.reset(seeds)
        observations = gym.spaces.Box(-np.inf, np.inf, world.obs.shape[1:], np.float32)
        super().__init__(world.num_envs, observations, world.actions.policy_space)

    def reset(self) -> np.ndarray:
        return self._world.obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        world = self._world
        moved = world.step(world.actions.decode(self._actions))
        terms, reward = self._payer.pay(moved)
        self.curves.add_step(terms, reward)
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        if len(ended := moved.done.nonzero()[0]):
            for env in ended.tolist():
                outcome = world.outcome(env)
                self.curves.add_episode(env, outcome)
                infos[env] = {"terminal_observation": world.obs[env], "TimeLimit.truncated": not outcome.terminated}
            world.restart(ended)
            self._payer.restart(ended)
        self._beat()
        return world.obs, reward, moved.done, infos

    def close(self) -> None:
        self._world.sim.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name != "render_mode":
            raise AttributeError(attr_name)
        return [None] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise AttributeError(attr_name)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        raise AttributeError(method_name)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: Any = None) -> list[bool]:
        return [False] * self.num_envs
