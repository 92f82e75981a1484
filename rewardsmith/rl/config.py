"""The RL algorithms, and their hyperparameters, which by default follow from the spaces, horizon and budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..data.description import Description
from ..errors import InputError, suggest
from ..task.settings import SUITES, Task, TrainSettings

CURVE_POINTS = 16
# Checkpoints are evaluated only while that costs less than this share of the training steps so far.
EVALUATION_SHARE = 0.1
# The same for the last quarter of a training, whose best checkpoint is kept.
LATE_EVALUATION_SHARE = 0.2
# A reward is judged by the checkpoints after this share of the steps, as users' own trainers keep the last.
LAST_QUARTER = 0.75
LONG_HORIZON = 500
GPU_SIMULATORS = ("warp", *SUITES)


@dataclass(frozen=True)
class TrainConfig:
    """A training is `iterations` rollouts of `rollout` steps in each of `envs` envs, never more than the budget.

    `entropy` is the weight of the entropy bonus. SAC tunes it if it is 0.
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
        """The env steps in one iteration."""
        return self.envs * self.rollout

    def iteration_at(self, share: float) -> int:
        """The iteration that ends this share of the budget; at least the first."""
        return max(1, round(share * self.iterations))

    def learning_rate_at(self, iteration: int) -> float:
        return self.learning_rate + (self.final_rate - self.learning_rate) * iteration / self.iterations


def trains_together(task: Task) -> bool:
    """Whether several trials share one job and one batch of envs. By default they do on a GPU simulator."""
    train = task.train
    by_default = train.trainer == "auto" and train.algo == "ppo" and train.sim in GPU_SIMULATORS
    return train.trainer == "population" or by_default


def resolve_config(env: Description, long_horizon: bool = True) -> TrainConfig:
    """`long_horizon=False` gives the settings of runs of format 1, in which PPO had no rule for long horizons."""
    algo = env.task.train.algo
    return ALGORITHMS[algo].config(env) if long_horizon or algo != "ppo" else _short_horizon_config(env)


def require_learner(env: Description) -> None:
    """Refuse an env that the task's algorithm cannot take, or a trainer that lacks it."""
    train = env.task.train
    if train.algo not in ALGORITHMS:
        raise InputError("bad-task", f"There is no algorithm `{train.algo}`. {suggest(train.algo, ALGORITHMS)}")
    algorithm, name = ALGORITHMS[train.algo], train.algo.upper()
    if env.discrete and not algorithm.takes_discrete_actions:
        raise InputError("bad-task", f"{name} needs continuous actions. Use --algo ppo.")
    if env.images and not algorithm.takes_images:
        raise InputError("bad-task", f"{name} takes no image observations. Use --algo ppo.")
    if train.trainer not in algorithm.learners:
        others = " or ".join(sorted(algorithm.learners, reverse=True))
        raise InputError("bad-task", f"The {train.trainer} trainer has no {name}. Use --trainer {others}.")


def _ppo_config(env: Description) -> TrainConfig:
    if (env.task.horizon or 1) > LONG_HORIZON and not (env.discrete or env.images):
        shape = next(entry.field.shape for entry in env.fields if entry.field.name == "action")
        return _long_horizon_config(env.task.train, math.prod(shape))
    return _short_horizon_config(env)


def _short_horizon_config(env: Description) -> TrainConfig:
    """Some hundreds of updates, from rollouts long enough to show what an action led to."""
    train, horizon, discrete, images = env.task.train, env.task.horizon or 1, env.discrete, env.images
    size = train.steps / 150 if discrete else max(train.steps / 250, 16 * min(horizon / 3, 64))
    size = min(max(size, 512), 1024 if images else 4096)
    envs, rollout, iterations = _split_budget(train, size, 32 if size == 4096 else 16)
    size, small = envs * rollout, envs * rollout <= 1536
    rate = train.learning_rate or (5e-4 if images else 2e-3 if small else 1e-3)
    return TrainConfig(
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


def _long_horizon_config(train: TrainSettings, actions: int) -> TrainConfig:
    """For control that must be kept up. Few, large updates lock in the first thing that pays, such as one dive."""
    envs, rollout, iterations = _split_budget(train, min(max(train.steps / 100, 512), 2048), 16)
    size = envs * rollout
    rate = train.learning_rate or 7e-4 * math.sqrt(2048 / max(size, 512))
    return TrainConfig(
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


def _sac_config(env: Description) -> TrainConfig:
    train = env.task.train
    rate = train.learning_rate or 3e-4
    return TrainConfig(
        *_split_budget(train, 256, 4),
        minibatch=train.minibatch or 256,
        epochs=1,
        learning_rate=rate,
        final_rate=rate,
        gae_lambda=0.0,
        entropy=train.entropy or 0.0,
        log_std=0.0,
        net=train.net or [256, 256],
    )


def _split_budget(train: TrainSettings, size: float, envs: int) -> tuple[int, int, int]:
    """The envs, rollout and iterations that fill the budget with rollouts of about `size` steps in all."""
    envs = max(1, min(train.envs or envs, train.steps // 2))
    rollout = max(2, min(train.rollout or round(size / envs), train.steps // envs))
    # A rollout that nobody chose may stretch a little, to leave less of the budget over.
    lengths = [rollout] if train.rollout else range(rollout, rollout + rollout // 8 + 1)
    rollout = min(lengths, key=lambda length: train.steps % (envs * length))
    return envs, rollout, max(1, train.steps // (envs * rollout))


def _given(setting: float | None, usual: float) -> float:
    return usual if setting is None else setting


@dataclass(frozen=True)
class Algorithm:
    """`learners` names a `Learner` for each `train.trainer`. It is imported on first use, as torch is slow to load."""

    learners: dict[str, str]
    # The default hyperparameters for an env.
    config: Callable[[Description], TrainConfig]
    takes_discrete_actions: bool = True
    takes_images: bool = True
    # Keys of `[train]` that it would ignore, and that a task file therefore may not set.
    ignores: tuple[str, ...] = ()


# By `train.algo`.
ALGORITHMS = {
    "ppo": Algorithm({"auto": "ppo:PPO", "population": "ppo:PPO", "sb3": "sb3:Sb3Learner"}, _ppo_config),
    "sac": Algorithm(
        {"auto": "sb3:Sb3Learner", "sb3": "sb3:Sb3Learner"},
        _sac_config,
        takes_discrete_actions=False,
        takes_images=False,
        ignores=("epochs", "log_std", "sample_actions"),
    ),
}
