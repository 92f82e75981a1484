"""A world and a reward, as the vector env that Stable-Baselines3 trains on."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from ..envs.task_env import TaskEnv
from .seat import Seat


class RewardedEnv(VecEnv):
    """Episodes start from the seat's seeds at the first reset. A cut by the time limit is flagged for bootstrapping."""

    def __init__(self, task_env: TaskEnv, seat: Seat, beat: Callable[[], None]) -> None:
        self._world, self._seat, self._beat, self.images = task_env, seat, beat, task_env.images
        task_env.reset(seat.seeds)
        observations = gym.spaces.Box(-np.inf, np.inf, task_env.obs.shape[1:], np.float32)
        super().__init__(task_env.num_envs, observations, task_env.actions.policy_space)

    def reset(self) -> np.ndarray:
        return self._world.obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        task_env = self._world
        moved = task_env.step(task_env.actions.decode(self._actions))
        reward = self._seat.pay(moved)
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        if len(ended := moved.done.nonzero()[0]):
            outcomes = list(map(task_env.outcome, ended.tolist()))
            for env, outcome in zip(ended.tolist(), outcomes, strict=True):
                infos[env] = {"terminal_observation": task_env.obs[env], "TimeLimit.truncated": not outcome.terminated}
            self._seat.close_episodes(ended, outcomes)
            task_env.restart(ended)
        self._beat()
        return task_env.obs, reward, moved.done, infos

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
