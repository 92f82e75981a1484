"""Training settings, which follow from the task's spaces, horizon and budget."""

import math
from dataclasses import dataclass

from ..data.description import Description
from ..task.settings import SUITES, Task, TrainSettings

CURVE_POINTS = 16
# Between the ends of stages, checkpoints are evaluated only while that stays below this share of the steps.
EVALUATION_SHARE = 0.1
# The same for the last quarter of a training, whose best checkpoint is kept.
LATE_EVALUATION_SHARE = 0.2
# A reward is judged by the checkpoints after this share of the steps, as users' own trainers keep the last.
LAST_QUARTER = 0.75
LONG_HORIZON = 500


@dataclass(frozen=True)
class Plan:
    """A training is `iterations` rollouts of `rollout` steps in each of `envs` envs, never more than the budget.

    The learning rate falls in a line to `final_rate`.
    """

    envs: int
    rollout: int
    iterations: int
    minibatch: int
    epochs: int
    learning_rate: float
    final_rate: float
    gae_lambda: float
    entropy: float
    log_std: float
    net: list[int]

    @property
    def size(self) -> int:
        return self.envs * self.rollout

    def iteration_at(self, share: float) -> int:
        """The iteration that ends this share of the budget; at least the first."""
        return max(1, round(share * self.iterations))


def trains_together(task: Task) -> bool:
    """Whether the population trainer is used. By default it is for the simulators that are made for a GPU."""
    train = task.train
    return train.trainer == "population" or (
        train.trainer == "auto" and train.algo == "ppo" and train.sim in ("warp", *SUITES)
    )


def plan_for(env: Description) -> Plan:
    shape = next(entry.field.shape for entry in env.fields if entry.field.name == "action")
    return make_plan(env.task, env.discrete, env.images, math.prod(shape))


def make_plan(task: Task, discrete: bool, images: bool = False, actions: int = 1) -> Plan:
    """The task's own `[train]` settings, and the usual ones for its kind where it has none."""
    train, horizon = task.train, task.horizon or 1
    if train.algo == "sac":
        return _sac_plan(train)
    if train.defaults > 1 and horizon > LONG_HORIZON and not (discrete or images):
        return _long_plan(train, actions)
    # Some hundreds of updates, from rollouts long enough to show what an action led to.
    size = train.steps / 150 if discrete else max(train.steps / 250, 16 * min(horizon / 3, 64))
    size = min(max(size, 512), 1024 if images else 4096)
    envs, rollout, iterations = _cut_up(train, size, 32 if size == 4096 else 16)
    size, small = envs * rollout, envs * rollout <= 1536
    rate = train.learning_rate or (5e-4 if images else 2e-3 if small else 1e-3)
    return Plan(
        envs=envs,
        rollout=rollout,
        iterations=iterations,
        minibatch=max(2, min(train.minibatch or size // (4 if small else 8), size)),
        epochs=train.epochs or (7 if small and not (discrete or images) else 5),
        learning_rate=rate,
        final_rate=rate * (0.1 if discrete else 0.3),
        gae_lambda=0.98 if horizon > LONG_HORIZON else 0.95,
        entropy=_given(train.entropy, 0.01 if discrete else 0.003),
        log_std=_given(train.log_std, -0.4),
        net=train.net or [64, 64],
    )


def _long_plan(train: TrainSettings, actions: int) -> Plan:
    """For control that must be kept up. Few, large updates lock in the first thing that pays, such as one dive."""
    envs, rollout, iterations = _cut_up(train, min(max(train.steps / 100, 512), 2048), 16)
    size = envs * rollout
    rate = train.learning_rate or 7e-4 * math.sqrt(2048 / max(size, 512))
    return Plan(
        envs=envs,
        rollout=rollout,
        iterations=iterations,
        minibatch=max(2, min(train.minibatch or math.ceil(size / max(size // 128, 1)), size)),
        epochs=train.epochs or 10,
        learning_rate=rate,
        final_rate=rate * 0.3,
        gae_lambda=0.98,
        entropy=_given(train.entropy, 0.003),
        # Beyond three actuators, the noise is shared out among them.
        log_std=_given(train.log_std, -0.5 * math.log(max(actions / 3, 1))),
        net=train.net or [64, 64],
    )


def _sac_plan(train: TrainSettings) -> Plan:
    rate = train.learning_rate or 3e-4
    return Plan(
        *_cut_up(train, 256, 4),
        minibatch=train.minibatch or 256,
        epochs=1,
        learning_rate=rate,
        final_rate=rate,
        gae_lambda=0.0,
        entropy=0.0,
        log_std=0.0,
        net=train.net or [256, 256],
    )


def _cut_up(train: TrainSettings, size: float, envs: int) -> tuple[int, int, int]:
    """The envs, rollout and iterations that fill the budget with rollouts of about `size` steps in all."""
    envs = max(1, min(train.envs or envs, train.steps // 2))
    rollout = max(2, min(train.rollout or round(size / envs), train.steps // envs))
    # A rollout that nobody chose may stretch a little, to leave less of the budget over.
    lengths = [rollout] if train.rollout else range(rollout, rollout + rollout // 8 + 1)
    rollout = min(lengths, key=lambda length: train.steps % (envs * length))
    return envs, rollout, max(1, train.steps // (envs * rollout))


def _given(setting: float | None, usual: float) -> float:
    return usual if setting is None else setting
