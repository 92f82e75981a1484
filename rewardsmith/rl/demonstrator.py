"""What guided training learns from: a guide or an earlier policy, which says what it would do in a trial's envs."""

from typing import Any, NamedTuple

import numpy as np

from ..data.policy import NumpyPolicy
from ..envs.guide import load_guide, with_noise
from ..envs.masks import made_legal
from ..errors import InputError, RewardFault
from ..reward.program import State
from .hyperparameters import TrainConfig
from .vec_env import VecEnv, time_limits, to_numpy

# It plays the episodes that begin in this first share of the budget.
DEMONSTRATED_SHARE = 0.15
# Where episodes go on after a success, most of their steps teach little. So after a few successes, training episodes
# are cut at this multiple of the time that these took, but at no less than this share of the horizon.
FEWEST_SUCCESSES, PATIENCE, SHORTEST_SHARE = 4, 2.0, 0.25
# The weight of imitation, as a multiple of the critics' pull on the actor: what fades with the square of the budget
# that is left, and what lasts for a demonstrator that always succeeds. That keeps a critic's errors from undoing it.
FADING_WEIGHT, LASTING_WEIGHT = 20.0, 2.0
_SAVED = ("retired", "succeeded", "successes", "episodes")


class Advice(NamedTuple):
    """Actions for the next step, in the policy's space. The `driven` envs are to take the `noisy` ones."""

    labels: np.ndarray
    noisy: np.ndarray
    driven: np.ndarray


class Demonstrator:
    """Follows the episodes of trial k, whoever acts in them. `source` is a guide's code or a policy.

    The learner leads a guide into states that it was not written for. If it fails there, it is asked no more.
    """

    def __init__(self, source: str | NumpyPolicy, env: VecEnv, k: int, config: TrainConfig) -> None:
        self._env, self._k, self._actions, self._retired = env, k, env.task_env.actions, False
        self._handover = DEMONSTRATED_SHARE * config.rollout * config.span
        # Whether each env's episode has had a success, and the count and the total time of first successes.
        self._succeeded, self._successes = np.zeros(config.envs, bool), np.zeros(2, np.int64)
        # How many of its episodes have ended, and how many of these succeeded.
        self._episodes = np.zeros(2, np.int64)
        self._policy = source if isinstance(source, NumpyPolicy) else None
        if isinstance(source, str):
            try:
                self._guide = load_guide(source, env.task_env.names, self._actions)
                self._memory = self._guide.memory(config.envs)
            except RewardFault as fault:
                raise _failed(fault) from None
        else:
            sizes = len(source.obs_mean), len(source.biases[-1]), source.choices.tolist()
            if sizes != (env.obs.shape[-1], self._actions.outputs, self._actions.choices):
                problem = f"The earlier policy is {source.layout}, which does not fit this task"
                raise InputError("bad-start", f"{problem}. Keep the observation and the actions the same.")

    @property
    def time_limits(self) -> np.ndarray:
        """The steps that each env's training episodes may last."""
        horizon, (count, total) = self._env.task_env.horizon, self._successes.tolist()
        needed = total / count + self._env.task_env.task.measure.hold if count >= FEWEST_SUCCESSES else horizon
        return time_limits(max(PATIENCE * needed, SHORTEST_SHARE * horizon), horizon, len(self._succeeded))

    def imitation(self, progress: float) -> float:
        """How much the policy is to imitate it, once this share of the training is done."""
        ended, succeeded = self._episodes.tolist()
        return FADING_WEIGHT * (1 - progress) ** 2 + LASTING_WEIGHT * succeeded / max(ended, 1)

    def count_episodes(self, succeeded: np.ndarray) -> None:
        """`succeeded` has a flag for each of its own episodes that has just ended."""
        self._episodes += len(succeeded), succeeded.sum()

    def advise(self, step: int, rng: np.random.Generator) -> Advice | None:
        """Call it before each `step` of the training, which counts from 0."""
        if self._retired:
            return None
        values, envs = vars(self._env.task_env.state), self._env.envs_of(self._k)
        names = ("step", "success", *(() if self._policy else self._guide.reads))
        s = State({name: values[name][envs] for name in names if name in values})
        driven = step - s.step < self._handover
        if "success" in values:
            first = s.success & driven & ~self._succeeded
            self._succeeded = (self._succeeded | first) & (s.step > 0)
            self._successes += first.sum(), s.step[first].sum()
        masks = None if self._env.masks is None else self._env.masks[self._k]
        try:
            rows = self._act(s, masks, rng)
        except RewardFault as fault:
            if driven.all():
                raise _failed(fault) from None
            self._retired = True
            return None
        noisy = with_noise(self._actions, rows, rng) if driven.any() else rows
        return Advice(self._encoded(rows, masks), self._encoded(noisy, masks), driven)

    def _act(self, s: State, masks: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
        """The rows to apply."""
        if self._policy:
            # A discrete policy that always takes its likeliest action may go round in circles.
            sampling = rng if self._actions.discrete else None
            return self._actions.decode(self._policy.act(to_numpy(self._env.obs[self._k]), sampling, masks))
        self._memory._restart(np.flatnonzero(s.step == 0))
        return self._guide.actions(s, self._memory)

    def _encoded(self, rows: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The inverse of `Actions.decode`."""
        actions = self._actions
        if actions.discrete:
            return (rows if masks is None else made_legal(actions, rows, masks)) - actions.low
        unit = np.divide(rows - actions.middle, actions.half, out=np.zeros(rows.shape), where=actions.half > 0)
        return unit.clip(-self._env.action_high, self._env.action_high)

    def state_dict(self) -> dict[str, Any]:
        memory = {
            name: np.array(getattr(self._memory, name)) for name in (() if self._policy else self._memory._starts)
        }
        return {**{name: getattr(self, f"_{name}") for name in _SAVED}, "memory": memory}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({f"_{name}": state[name] for name in _SAVED})
        for name, values in state.get("memory", {}).items():
            setattr(self._memory, name, values)


def _failed(fault: RewardFault) -> InputError:
    return InputError("bad-guide", f"The guide failed in training, and no reward is at fault.\n{fault.finding}")
