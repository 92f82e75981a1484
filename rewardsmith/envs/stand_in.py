"""What the adapters for Gymnasium's locomotion envs share, whichever physics they run."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.seeding import np_random

from ..core.errors import InputError
from .locomotion import rules_of
from .mujoco_fields import MujocoFields
from .mujoco_reader import silence_warnings
from .wrappers import time_limit

BAD_NUMBERS = "MuJoCo found a position, velocity or acceleration that is huge or not a number"


class StandIn:
    """The description, rules and random starts of `num_envs` copies of an env, in arrays of the module `xp`."""

    def __init__(self, make_env: Callable[[], gym.Env], num_envs: int, xp: ModuleType) -> None:
        silence_warnings()
        with closing(make_env()) as env:
            inner: Any = env.unwrapped
            rules = rules_of(inner)
            assert rules, "`why_not` declines other envs"
            self._rules = rules(inner, xp)
        self.num_envs = num_envs
        self.observation_space: gym.Space = env.observation_space
        self.action_space: gym.Space = env.action_space
        self.dt = float(inner.dt)
        self.time_limit = time_limit(env)
        self._model = inner.model
        self._maths = MujocoFields(self._model)
        self.fields = self._maths.fields
        # A factory may have seeded its env already.
        self._rngs = [copy.deepcopy(inner._np_random) or np_random()[0] for _ in range(num_envs)]

    def _starts(self, ids: np.ndarray, seeds: Sequence[int] | None) -> tuple[np.ndarray, np.ndarray]:
        if seeds is not None:
            for index, seed in zip(ids, seeds, strict=True):
                self._rngs[index] = np_random(int(seed))[0]
        return self._rules.start([self._rngs[index] for index in ids])

    def _require_shape(self, actions: Any) -> None:
        if actions.shape != (self.num_envs, self._model.nu):
            raise ValueError(f"Got actions of shape {tuple(actions.shape)}, not {(self.num_envs, self._model.nu)}.")


def diverged(detail: str) -> InputError:
    remedy = "Check the env's options and model: large reset noise or a long timestep can cause this."
    return InputError("diverged", f"The simulation diverged: {detail}. {remedy}")
