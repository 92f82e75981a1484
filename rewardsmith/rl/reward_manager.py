"""Computing one trial's reward at each step, and logging its terms and episodes for the training curve."""

import json
from collections.abc import Collection
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..data.episodes import Outcome, summarise
from ..data.metrics import CurvePoint, TermStats
from ..envs.task_env import Transition
from ..errors import InputError
from ..reward.program import Terms
from ..reward.sandbox import GuardedReward
from ..reward.spec import RewardSpec
from .hyperparameters import TrainConfig


@dataclass
class CurveLog:
    """A stretch of training. `sums` has each term's sum, sum of squares, least and most over `count` steps.

    `episodes` are those that ended, each with its return, and `pending` the terms that are not in the sums yet.
    """

    sums: dict[str, tuple[float, float, float, float]] = field(default_factory=dict)
    count: int = 0
    episodes: list[tuple[Outcome, float]] = field(default_factory=list)
    pending: list[Terms] = field(default_factory=list)

    def sum_pending(self, num_envs: int) -> None:
        absent, sums = np.zeros(num_envs), {}
        for name in dict.fromkeys(name for terms in self.pending for name in terms):
            values = np.concatenate([terms.get(name, absent) for terms in self.pending])
            sums[name] = float(values.sum()), float(values @ values), float(values.min()), float(values.max())
        self.merge(CurveLog(sums, len(self.pending) * num_envs))
        self.pending = []

    def merge(self, later: "CurveLog") -> "CurveLog":
        for name, more in later.sums.items():
            total, squares, low, high = self.sums.get(name, (0.0, 0.0, np.inf, -np.inf))
            self.sums[name] = total + more[0], squares + more[1], min(low, more[2]), max(high, more[3])
        self.count += later.count
        self.episodes += later.episodes
        return self

    def point(self, step: int) -> CurvePoint:
        terms = {}
        for name, (total, squares, low, high) in self.sums.items():
            mean = total / self.count
            sd = 0.0 if low == high else max(squares / self.count - mean**2, 0.0) ** 0.5
            terms[name] = TermStats(mean, sd, low, high)
        if not self.episodes:
            return CurvePoint(step, terms, None, None)
        outcomes, returns = zip(*self.episodes, strict=True)
        return CurvePoint(step, terms, summarise(outcomes), float(np.mean(returns)))

    def to_json(self) -> str:
        episodes = [((*astuple(outcome), vars(outcome)["horizon"]), earned) for outcome, earned in self.episodes]
        return json.dumps([self.sums, self.count, episodes])

    @classmethod
    def from_json(cls, text: str) -> "CurveLog":
        sums, count, episodes = json.loads(text)
        return cls(sums, count, [(Outcome(*outcome), earned) for outcome, earned in episodes])


class RewardManager:
    """The reward of `config.envs` envs. `reads` lists the fields that it needs, and `steps` counts those it has paid.

    A combiner that learns goes on from the folder `assets`. A fault of the reward's code is a `RewardFault`.
    """

    def __init__(
        self, spec: RewardSpec, fields: Collection[str], config: TrainConfig, assets: Path | None = None
    ) -> None:
        self.spec, self.combiner, self.steps = spec, spec.make_combiner(assets), 0
        self.reads: list[str] = []
        if not spec.is_baseline:
            self._code = GuardedReward(spec.source, fields, combiner=spec.combiner if spec.without is None else "sum")
            self._memory, self.reads = self._code.memory(config.envs), self._code.reads
        self.num_envs, self._rollout, self._returns = config.envs, config.rollout, np.zeros(config.envs)
        self.clear_log()

    def terms(self, transition: Transition) -> Terms:
        """This step's terms. The reward's memory moves on, but nothing is logged and the combiner learns nothing."""
        if self.spec.is_baseline:
            return _baseline_terms(self.spec.source, transition)
        terms = self._code.terms(transition.s, transition.prev, self._memory)
        if self.spec.without is None:
            return terms
        # Shaped last, so that a clipped sum is the sum of what is left.
        kept = {name: np.zeros_like(values) if name == self.spec.without else values for name, values in terms.items()}
        return self.combiner.transform(kept)

    def compute(self, transition: Transition) -> np.ndarray:
        """The reward of each env at one step of training."""
        terms = self.terms(transition)
        reward = self.combiner.pay(terms, transition.sparse)
        self.steps += len(reward)
        self._returns += reward
        self._log.pending.append(terms)
        # Training pauses only after whole rollouts, so a pause cannot change how the sums round.
        if len(self._log.pending) == self._rollout:
            self._log.sum_pending(self.num_envs)
        return reward

    def reset(self, envs: np.ndarray) -> None:
        if not self.spec.is_baseline:
            self._memory._restart(envs)

    def log_episode(self, env: int, outcome: Outcome | None) -> None:
        if outcome:
            self._log.episodes.append((outcome, float(self._returns[env])))
        self._returns[env] = 0.0

    def curve_point(self, step: int) -> CurvePoint:
        """A summary of the rollouts since `clear_log`."""
        return self._log.point(step)

    def clear_log(self) -> None:
        self._log = CurveLog()

    def state_dict(self) -> dict[str, Any]:
        """The reward's memory is left out: `VecEnv.resume` rebuilds it."""
        return {"returns": self._returns, "log": self._log.to_json()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._returns, self._log = state["returns"], CurveLog.from_json(str(state["log"]))


def _baseline_terms(name: str, transition: Transition) -> Terms:
    if name == "sparse":
        return {"success" if "success" in vars(transition.s) else "score": transition.sparse.astype(float)}
    if not np.isfinite(transition.native_reward).all():
        problem = "The baseline `native` needs the env's own reward to be one finite number at each step, and it is not"
        raise InputError("bad-task", f"{problem}. Have a wrapper make it one, or train a reward file, which does not.")
    return {"native": transition.native_reward}
