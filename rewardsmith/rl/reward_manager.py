"""Computing one trial's reward, and logging its terms and episodes for the training curve."""

import json
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.episodes import Outcome, summarise
from ..data.metrics import CurvePoint, TermStats
from ..envs.task_env import Transition
from ..errors import InputError
from ..reward.program import State, Terms
from ..reward.sandbox import GuardedReward
from ..reward.spec import RewardSpec
from .hyperparameters import TrainConfig

# A call of a reward costs about the same for 16 rows as for this many, so steps are scored together up to it.
ROWS_AT_ONCE = 512


class UnpaidStep(NamedTuple):
    """A step of a batch, and the envs whose episode it ended. An outcome that the curve leaves out is None."""

    transition: Transition
    ended: dict[int, Outcome | None]


@dataclass
class CurveLog:
    """A stretch of training. `sums` has each term's sum, sum of squares, least and most over `count` steps.

    `episodes` are those that ended, each with its return, and `pending` the terms that are not in the sums yet.
    """

    sums: dict[str, tuple[float, float, float, float]] = field(default_factory=dict)
    count: int = 0
    episodes: list[tuple[Outcome, float]] = field(default_factory=list)
    pending: list[Terms] = field(default_factory=list)

    def sum_pending(self) -> None:
        absent, sums = [np.zeros(len(next(iter(terms.values())))) for terms in self.pending], {}
        for name in dict.fromkeys(name for terms in self.pending for name in terms):
            values = np.concatenate([terms.get(name, zeros) for terms, zeros in zip(self.pending, absent, strict=True)])
            sums[name] = float(values.sum()), float(values @ values), float(values.min()), float(values.max())
        self.merge(CurveLog(sums, sum(map(len, absent))))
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
        self._remembers = not spec.is_baseline and self._code.remembers
        self._steps_at_once = 1 if self._remembers or self.combiner.stateful else max(ROWS_AT_ONCE // config.envs, 1)
        self.clear_log()

    def terms(self, transition: Transition) -> Terms:
        """This step's terms. The reward's memory moves on, but nothing is logged and the combiner learns nothing."""
        if self.spec.is_baseline:
            return _baseline_terms(self.spec.source, transition)
        rows = len(transition.done)
        memory = self._memory if rows == self.num_envs else self._code.memory(rows)
        terms = self._code.terms(transition.s, transition.prev, memory)
        if self.spec.without is None:
            return terms
        # Shaped last, so that a clipped sum is the sum of what is left.
        kept = {name: np.zeros_like(values) if name == self.spec.without else values for name, values in terms.items()}
        return self.combiner.transform(kept)

    def pay(self, steps: Sequence[UnpaidStep], envs: range) -> np.ndarray:
        """The rewards of shape (steps, envs) for this trial's `envs` of the batch, which it logs."""
        rewards = np.empty((len(steps), self.num_envs))
        for first in range(0, len(steps), self._steps_at_once):
            some = steps[first : first + self._steps_at_once]
            transition = some[0].transition
            if len(some) > 1 or len(transition.done) > len(envs):
                transition = rows_of([step.transition for step in some], slice(envs.start, envs.stop), self.reads)
            self._log.pending.append(terms := self.terms(transition))
            rewards[first : first + len(some)] = self.combiner.pay(terms, transition.sparse).reshape(len(some), -1)
            for at, step in enumerate(some, first):
                self._returns += rewards[at]
                for env in filter(envs.__contains__, step.ended):
                    self._end_episode(env - envs.start, step.ended[env])
        self.steps += rewards.size
        # Training pauses only after whole rollouts, so a pause cannot change how the sums round.
        if not self.steps % (self._rollout * self.num_envs):
            self._log.sum_pending()
        return rewards

    def reset(self, envs: np.ndarray) -> None:
        if self._remembers:
            self._memory._restart(envs)

    def _end_episode(self, env: int, outcome: Outcome | None) -> None:
        if outcome:
            self._log.episodes.append((outcome, float(self._returns[env])))
        self._returns[env] = 0.0
        self.reset(np.array([env]))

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


def rows_of(steps: Sequence[Transition], envs: np.ndarray | slice, reads: Sequence[str]) -> Transition:
    """The rows `envs` of each step, one step after another, with the fields that a reward `reads`."""

    def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return arrays[0][envs] if len(arrays) == 1 else np.concatenate([array[envs] for array in arrays])

    def state(states: Sequence[State]) -> State:
        names = vars(states[0]).keys() & {*reads, "step", "success"}
        return State({name: joined([vars(each)[name] for each in states]) for name in names})

    s, prev, done, score, native_reward = zip(*steps, strict=True)
    scores = None if score[0] is None else joined(score)
    return Transition(state(s), state(prev), joined(done), scores, joined(native_reward))


def _baseline_terms(name: str, transition: Transition) -> Terms:
    if name == "sparse":
        return {"success" if "success" in vars(transition.s) else "score": transition.sparse.astype(float)}
    if not np.isfinite(transition.native_reward).all():
        problem = "The baseline `native` needs the env's own reward to be one finite number at each step, and it is not"
        raise InputError("bad-task", f"{problem}. Have a wrapper make it one, or train a reward file, which does not.")
    return {"native": transition.native_reward}
