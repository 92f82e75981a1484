"""What all learned parts of a reward have in common."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...data.description import Description
from ...data.episodes import Episode, Outcome
from ...data.labels import Label, Question
from ...envs.task_env import Transition
from ...reward.method import Method
from ...reward.method_terms import Arrays, scaled
from ...reward.program import Terms

# The gradient in the policy's weights that these advantages of a rollout, of shape (steps, envs), would give.
PolicyGradient = Callable[[np.ndarray], np.ndarray]


class Step(NamedTuple):
    """A step of a trial's envs: the designed `terms`, which episodes are `done`, and by env their known `outcomes`."""

    transition: Transition
    terms: Terms
    done: np.ndarray
    outcomes: dict[int, Outcome]


@dataclass(frozen=True)
class Setup:
    """`learned` are the arrays that the reward's code reads. All parts of a trial share them."""

    env: Description
    method: Method
    num_envs: int
    demonstrations: Sequence[Episode]
    learned: Arrays

    def features(self, state: Any) -> np.ndarray:
        return scaled([getattr(state, name) for name in self.method.features], self.learned)

    def demonstrated(self) -> list[np.ndarray]:
        """The features of each demonstration, at its start and after each step."""
        return [self.features(SimpleNamespace(**episode.rows)) for episode in self.demonstrations]


class Part:
    """It fits some of `learned`, and keeps all else that must last through a pause in `state`.

    To add one, subclass this, name it in `PARTS`, and give its term a line in reward/method.py.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self.learned = setup, setup.learned
        self.state: Arrays = {}

    def begin(self, rng: np.random.Generator) -> None:
        """Make the arrays, before a trial's first step."""

    def observe(self, step: Step) -> None:
        """Each step of training, once it has been paid."""

    def restart(self) -> None:
        """The episodes under way were lost at a pause."""

    def after_rollout(self, policy_gradient: PolicyGradient) -> None:
        """Only our PPO calls this."""

    def refit(self, rng: np.random.Generator) -> None:
        """Every few thousand steps."""

    def questions(self) -> list[Question]:
        """For the labeller, at a pause. Asking changes nothing."""
        return []

    def take_labels(self, labels: Sequence[Label], rng: np.random.Generator) -> None:
        """The answers, before the next slice."""


def episode_score(outcome: Outcome) -> float:
    """Its score, or without one its success. NaN if it says nothing of the policy."""
    value = outcome.success if outcome.score is None else outcome.score
    return math.nan if outcome.lost or value is None else float(value)
