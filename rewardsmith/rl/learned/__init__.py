"""Fitting the learned parts of a reward while it trains a policy. What they pay is in reward/method_terms.py."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...data import episodes as store
from ...data.description import Description
from ...data.labels import Label, Question, feature_scaling
from ...reward.method import Method
from .from_labels import Events, LabelledStates, Preferences, Relatedness, Verdicts
from .imitation import Likelihood, Stages, Transport, best_demonstrations
from .novelty import E3B, RE3, RND
from .part import Part, PolicyGradient, Setup, Step
from .term_weights import Alignment, Redistribution

REFIT_EVERY = 2048
# By the value of `parts.reward_model`, `parts.imitation` or `parts.novelty`.
PARTS: dict[str, type[Part]] = {
    "redistribution": Redistribution,
    "alignment": Alignment,
    "relatedness": Relatedness,
    "events": Events,
    "verdicts": Verdicts,
    "preferences": Preferences,
    "frames": LabelledStates,
    "transport": Transport,
    "stages": Stages,
    "likelihood": Likelihood,
    "rnd": RND,
    "re3": RE3,
    "e3b": E3B,
}


class RewardLearning:
    """The learned parts of one trial's reward. `learned` has the arrays that its code reads, and changes in place.

    It goes on from the `state` of a checkpoint. Its random numbers follow from the seed and the steps that it has seen,
    so a pause changes nothing.
    """

    def __init__(
        self,
        env: Description,
        method: Method,
        num_envs: int,
        seed: int,
        demonstrations: Path | None = None,
        state: dict[str, Any] | None = None,
    ) -> None:
        self.learned = dict(state["learned"]) if state else feature_scaling(env, method.features)
        self._seed, self._steps = seed, int(state["steps"]) if state else 0
        shown = store.load(demonstrations, [*method.features, "action"]) if demonstrations and not state else []
        setup = Setup(env, method, num_envs, best_demonstrations(shown, env.task.parts.demonstrations), self.learned)
        kinds = (method.reward_model, method.imitation, method.novelty)
        self._parts = {kind: PARTS[kind](setup) for kind in kinds if kind in PARTS}
        for kind, part in self._parts.items():
            if state:
                part.state = state.get(kind, {})
            else:
                part.begin(self._rng(0))

    def observe(self, step: Step) -> None:
        before, self._steps = self._steps, self._steps + len(step.done)
        for part in self._parts.values():
            part.observe(step)
            if self._steps // REFIT_EVERY > before // REFIT_EVERY:
                part.refit(self._rng(1))

    def after_rollout(self, policy_gradient: PolicyGradient) -> None:
        for part in self._parts.values():
            part.after_rollout(policy_gradient)

    def restart(self) -> None:
        for part in self._parts.values():
            part.restart()

    def questions(self) -> list[Question]:
        return [question for part in self._parts.values() for question in part.questions()]

    def take_labels(self, labels: Sequence[Label]) -> None:
        for part in self._parts.values() if labels else ():
            part.take_labels(labels, self._rng(2))

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "learned": self.learned, **{kind: p.state for kind, p in self._parts.items()}}

    def _rng(self, use: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self._steps, use])
