"""Computing one trial's reward, and logging its terms and episodes for the training curve."""

import json
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.episodes import Outcome, summarise
from ..data.metrics import CurvePoint, TermStats
from ..envs.task_env import Transition
from ..errors import InputError
from ..reward.program import State, Terms
from ..reward.spec import RewardSpec
from .hyperparameters import TrainConfig
from .learned import RewardLearning
from .learned.part import Step

# A call of a reward costs about the same for 16 rows as for this many, so steps are scored together up to it.
ROWS_AT_ONCE = 512


class UnpaidStep(NamedTuple):
    """A step of a batch, the mask of the envs whose episode it ended, and by env the `outcomes` that the curve counts.

    The rows of `idle` envs belong to no episode, and repeat another env's.
    """

    transition: Transition
    done: np.ndarray
    outcomes: dict[int, Outcome]
    idle: np.ndarray | None = None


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

    A combiner that learns goes on from the folder `assets`. `learning` fits the terms that are learned.
    A fault of the reward's code is a `RewardFault`.
    """

    def __init__(
        self,
        spec: RewardSpec,
        fields: Collection[str],
        config: TrainConfig,
        assets: Path | None = None,
        learning: RewardLearning | None = None,
    ) -> None:
        self.learning = learning
        self.spec, self.config, self.combiner, self.steps = spec, config, spec.make_combiner(assets), 0
        self.reads: list[str] = []
        if not spec.is_baseline:
            # `shaped` applies the combiner.
            self.code = replace(spec, combiner="sum").load(fields, learned=learning.learned if learning else None)
            self.memory, self.reads = self.code.memory(config.envs), self.code.reads
        self.num_envs, self._rollout, self._returns = config.envs, config.rollout, np.zeros(config.envs)
        self._remembers = not spec.is_baseline and self.code.remembers
        self._steps_at_once = 1 if self._remembers or spec.stateful else max(ROWS_AT_ONCE // config.envs, 1)
        self.clear_log()

    def terms(self, transition: Transition) -> Terms:
        """This step's terms. The reward's memory moves on, but nothing is logged and the combiner learns nothing."""
        if self.spec.is_baseline:
            return _baseline_terms(self.spec.source, transition)
        rows = len(transition.done)
        memory = self.memory if rows == self.num_envs else self.code.memory(rows)
        return self.shaped(self.code.terms(transition.s, transition.prev, memory))

    def shaped(self, terms: Terms) -> Terms:
        """The code's terms as the combiner has them. One that is left out goes first, before any clipping."""
        if self.spec.without is not None:
            terms = {name: np.zeros_like(term) if name == self.spec.without else term for name, term in terms.items()}
        return self.combiner.transform(terms)

    def pay(self, steps: Sequence[UnpaidStep], envs: range) -> np.ndarray:
        """The rewards of shape (steps, envs) for this trial's `envs` of the batch, which it logs."""
        rewards, own = np.empty((len(steps), self.num_envs)), slice(envs.start, envs.stop)
        for first in range(0, len(steps), self._steps_at_once):
            some = steps[first : first + self._steps_at_once]
            transition = some[0].transition
            if len(some) > 1 or len(transition.done) > len(envs):
                transition = rows_of([step.transition for step in some], own, self.reads)
            terms = self.terms(transition)
            paid = self.combiner.pay(terms, transition.sparse)
            if self.learning:
                outcomes = {env - envs.start: outcome for env, outcome in some[0].outcomes.items() if env in envs}
                self.learning.observe(Step(transition, self.code.designed_terms, some[0].done[own], outcomes))
            if idle := [step.idle[own] for step in some if step.idle is not None]:
                playing = ~np.concatenate(idle)
                paid, terms = paid * playing, {name: values[playing] for name, values in terms.items()}
            self._log.pending += [terms] if len(next(iter(terms.values()))) else []
            rewards[first : first + len(some)] = paid.reshape(len(some), -1)
            if self._remembers and some[0].done[own].any():
                self.reset(some[0].done[own])
        self.record(rewards, steps, envs)
        return rewards

    def record(
        self, rewards: np.ndarray, steps: Sequence[UnpaidStep], envs: range, terms: CurveLog | None = None
    ) -> None:
        """Log the episodes that these steps end, with their returns, and the sums of `terms` that are not pending."""
        for paid, step in zip(rewards, steps, strict=True):
            self._returns += paid
            for env in filter(envs.__contains__, step.outcomes):
                self._log.episodes.append((step.outcomes[env], float(self._returns[env - envs.start])))
            self._returns[step.done[envs.start : envs.stop]] = 0.0
        self.steps += rewards.size
        self._log.merge(terms or CurveLog())
        # Training pauses only after whole rollouts, so a pause cannot change how the sums round.
        if not self.steps % (self._rollout * self.num_envs):
            self._log.sum_pending()

    def reset(self, envs: np.ndarray) -> None:
        if self._remembers:
            self.memory._restart(envs)

    def forget_returns(self) -> None:
        """For episodes that begin anew after a pause."""
        self._returns[:] = 0.0
        if self.learning:
            self.learning.restart()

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
