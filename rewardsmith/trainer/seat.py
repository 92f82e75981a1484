"""One reward's place in a training: its envs' seeds, what pays them, and what they have done."""

from collections.abc import Sequence

import numpy as np

from ..data.episodes import Outcome
from ..envs.task_env import Transition
from .curves import Curves
from .paying import Payer


class Seat:
    def __init__(self, payer: Payer, seeds: Sequence[int]) -> None:
        self.payer, self.seeds, self.curves, self.steps = payer, seeds, Curves(len(seeds)), 0

    def pay(self, moved: Transition) -> np.ndarray:
        terms, reward = self.payer.pay(moved)
        self.curves.add_step(terms, reward)
        self.steps += len(reward)
        return reward

    def close_episodes(self, envs: np.ndarray, outcomes: Sequence[Outcome]) -> None:
        for env, outcome in zip(envs.tolist(), outcomes, strict=True):
            self.curves.add_episode(env, outcome)
        self.payer.restart(envs)
