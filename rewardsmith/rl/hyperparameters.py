"""A training's hyperparameters, whose defaults follow from the spaces, the horizon, the budget and the probe."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..data.description import Description
from ..task.settings import SHORT_ROLLOUT, USUAL_STEPS, TrainSettings

CURVE_POINTS = 16
# Checkpoints are evaluated only while that costs less than this share of the training steps so far.
EVALUATION_SHARE = 0.1
# The same for the last quarter of a training, whose best checkpoint is kept.
LATE_EVALUATION_SHARE = 0.2
# A reward is judged by the checkpoints after this share of the steps, as users' own trainers keep the last.
LAST_QUARTER = 0.75
# Under `steps = "auto"`, the settings are those of a training of `USUAL_STEPS`, or of these where learning is
# slow or a guide leads. Nothing ends before the share `FIRST_STOP` of that.
SLOW_STEPS, GUIDED_STEPS, FIRST_STOP = 500_000, 80_000, 1 / 8
LONG_HORIZON, MANY_ACTUATORS = 500, 6
SCARCE_STEPS = 32_000
# With many envs: the minibatches in an epoch, and the KL divergence that an update aims at.
MINIBATCHES, TARGET_KL = 8, 0.02
# The lowest standard deviation that PPO's actions start with, as a share of their half range.
LEAST_NOISE = 0.2
# Our SAC makes about this many updates in a training, but from one for 8 steps to one for 2.
SAC_UPDATES = 12_000
# Where an env settles, SAC holds an action for this share of the settling time, but for no more than these steps.
REPEAT_SHARE, LONGEST_REPEAT = 1 / 12, 4
# Training episodes there last for this multiple of the settling time, but for at least this share of the horizon.
EPISODE_SETTLINGS, SHORTEST_SHARE = 2, 0.25
# Cut episodes are discounted this many times as fast, down to this. Looking further ahead, a policy keeps what it has
# rather than risk it: it holds a peg in front of the hole.
CUT_DISCOUNT_POWER, LOWEST_CUT_DISCOUNT = 2.5, 0.975


@dataclass(frozen=True)
class TrainConfig:
    """A training is `iterations` rollouts of `rollout` actions in each of `envs` envs, never more than the budget.

    `entropy` is the weight of the entropy bonus. SAC tunes it if it is 0, and with `lasting_noise` brings it down
    slowly from a high start, and explores in bursts. Our SAC makes `updates` in an iteration, on returns over `n_step`
    actions. It holds each for `action_repeat` steps, and cuts most episodes after `episode_steps`, unless that is 0.
    It then discounts by `gamma` in place of the task's. An `external` trainer cannot pause, and has defaults of its
    own for what is 0 or empty.

    With a `schedule`, a training ends by itself (rl/stopping.py) and `iterations` is only its cap. What changes over a
    training then does so in that many iterations, and stays as it is after them.

    With `many_envs`, the envs' first episodes end at different steps, the curve follows a sample of them, and they may
    stay on the simulator's device. With a `target_kl`, PPO's learning rate rises and falls to keep near it.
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
    external: bool = False
    updates: int = 0
    n_step: int = 0
    action_repeat: int = 1
    episode_steps: int = 0
    lasting_noise: bool = False
    schedule: int = 0
    gamma: float = 0.0
    many_envs: bool = False
    target_kl: float = 0.0

    @property
    def span(self) -> int:
        """The iterations over which schedules run."""
        return self.schedule or self.iterations

    @property
    def curve_points(self) -> set[int]:
        """The iterations that end a point of the curve. With no end in sight, there are as many in each doubling."""
        if not self.schedule:
            return {self.iteration_at(point / CURVE_POINTS) for point in range(1, CURVE_POINTS + 1)}
        points, gap = [0], max(1, self.schedule // (4 * CURVE_POINTS))
        while points[-1] < self.iterations:
            gap *= 1 + (points[-1] >= 2 * CURVE_POINTS * gap)
            points.append(min(points[-1] + gap, self.iterations))
        return set(points[1:])

    @property
    def size(self) -> int:
        """The env steps in one iteration."""
        return self.envs * self.rollout * self.action_repeat

    def steps_per_env(self, iterations: int) -> int:
        """A suite's curriculum counts in these."""
        return iterations * self.rollout * self.action_repeat

    def evaluation_cost(self, episodes: int) -> float:
        """A step of evaluation, in steps of training. With many envs, a few take as long to step as all."""
        return max(self.envs / episodes, 1.0) if self.many_envs else 1.0

    def iteration_at(self, share: float) -> int:
        """The iteration that ends this share of the budget; at least the first."""
        return max(1, round(share * self.iterations))

    def learning_rate_at(self, iteration: int) -> float:
        return self.learning_rate + (self.final_rate - self.learning_rate) * min(iteration, self.span) / self.span


def open_ended(env: Description, config_for: Callable[[Description], TrainConfig]) -> TrainConfig:
    """For `steps = "auto"`. A cap above the steps that the settings are chosen for changes nothing but the cap."""
    train, dynamics = env.task.train, env.task.probed.dynamics
    slow = dynamics.sluggish or dynamics.settling_steps or (not env.discrete and _actuators(env) > MANY_ACTUATORS)
    steps = min(GUIDED_STEPS if train.guided else SLOW_STEPS if slow else USUAL_STEPS, train.budget)
    if train.many_envs:
        steps, env = train.usual_steps, replace(env, task=env.task.updated("train", envs=train.many_envs))
    config = config_for(replace(env, task=env.task.updated("train", steps=steps)))
    return replace(config, schedule=config.iterations, iterations=max(train.budget // config.size, 1))


def ppo_config(env: Description) -> TrainConfig:
    if env.task.train.many_envs:
        return _many_envs_config(env)
    if (env.task.horizon or 1) > LONG_HORIZON and not (env.images or _steps_are_scarce(env)):
        return _long_horizon_config(env)
    return short_horizon_config(env)


def _many_envs_config(env: Description) -> TrainConfig:
    """Short rollouts in a fixed number of minibatches, with a learning rate that follows the policy's change."""
    train, actuators = env.task.train, _actuators(env)
    wide = replace(train, envs=train.many_envs, rollout=train.rollout or SHORT_ROLLOUT)
    envs, rollout, iterations = _split_budget(wide, 0, 0)
    rate = train.learning_rate or 1e-3
    return TrainConfig(
        envs=envs,
        rollout=rollout,
        iterations=iterations,
        minibatch=min(train.minibatch or math.ceil(envs * rollout / MINIBATCHES), envs * rollout),
        epochs=train.epochs or 5,
        learning_rate=rate,
        final_rate=rate,
        gae_lambda=0.95,
        entropy=_given(train.entropy, 0.01 if env.discrete else 0.005),
        log_std=_given(train.log_std, 0.0 if actuators <= 2 else -0.5),
        net=train.net or ([512, 256, 128] if actuators > MANY_ACTUATORS else [128, 128] if actuators > 2 else [64, 64]),
        many_envs=True,
        target_kl=0.0 if train.learning_rate else TARGET_KL,
    )


def _steps_are_scarce(env: Description) -> bool:
    return env.discrete and not env.images and env.task.train.budget <= SCARCE_STEPS


def _actuators(env: Description) -> int:
    return math.prod(next(entry.field.shape for entry in env.fields if entry.field.name == "action"))


def _initial_log_std(env: Description) -> float:
    """A sluggish env averages noise away, so it gets more. Many actuators get less if random play soon ends."""
    if env.task.probed.dynamics.sluggish:
        return 0.0
    ends_early = sum(env.random.endings.get(ending, 0.0) for ending in ("failed", "terminated")) > 0.5
    return -1.0 if ends_early and _actuators(env) > MANY_ACTUATORS else -0.4


def short_horizon_config(env: Description) -> TrainConfig:
    """Some hundreds of updates, from rollouts long enough to show what an action led to.

    A budget too small for that has costly steps, so with discrete actions each is learned from more often.
    """
    train, horizon, discrete, images = env.task.train, env.task.horizon or 1, env.discrete, env.images
    sluggish, scarce = env.task.probed.dynamics.sluggish, _steps_are_scarce(env)
    shortest = min(horizon / 2, 208) if sluggish else min(horizon / 3, 64)
    size = train.budget / 150 if discrete else max(train.budget / 250, 16 * shortest)
    size = 256 if scarce else min(max(size, 512), 1024 if images else 4096)
    envs, rollout, iterations = _split_budget(train, size, 32 if size == 4096 else 8 if scarce else 16)
    size, small = envs * rollout, envs * rollout <= 1536
    rate = train.learning_rate or (5e-4 if images else 2e-3 if small else 1e-3)
    return TrainConfig(
        envs=envs,
        rollout=rollout,
        iterations=iterations,
        minibatch=max(2, min(train.minibatch or size // (4 if small else 8), size)),
        epochs=train.epochs or (10 if scarce else 7 if small and not (discrete or images) else 5),
        learning_rate=rate,
        final_rate=rate * (0.1 if discrete else 0.3),
        gae_lambda=0.98 if horizon > LONG_HORIZON else 0.95,
        entropy=_given(train.entropy, 0.01 if discrete else 0.0 if sluggish else 0.003),
        log_std=_given(train.log_std, _initial_log_std(env)),
        net=train.net or [64, 64],
    )


def _long_horizon_config(env: Description) -> TrainConfig:
    """For control that must be kept up. Few, large updates lock in the first thing that pays, such as one dive."""
    train = env.task.train
    envs, rollout, iterations = _split_budget(train, min(max(train.budget / 100, 512), 2048), 16)
    size = envs * rollout
    # Many noisy actuators drown a gait, so beyond three they share the noise out. A sluggish env averages some away.
    share = 1.0 if env.discrete else min(max(3 / _actuators(env), LEAST_NOISE), 1.0)
    noise = math.sqrt(share) if env.task.probed.dynamics.sluggish else share
    # With less noise, the same step changes a policy more.
    rate = train.learning_rate or 1e-3 * noise * math.sqrt(2048 / max(size, 512))
    return TrainConfig(
        envs=envs,
        rollout=rollout,
        iterations=iterations,
        minibatch=max(2, min(train.minibatch or math.ceil(size / max(size // 128, 1)), size)),
        epochs=train.epochs or 10,
        learning_rate=rate,
        final_rate=rate * 0.3,
        gae_lambda=0.98,
        entropy=_given(train.entropy, 0.01 * env.discrete),
        log_std=_given(train.log_std, math.log(noise)),
        net=train.net or [64, 64],
    )


def sac_config(env: Description) -> TrainConfig:
    """A small budget means costly steps, so each is learned from more often."""
    train = env.task.train
    if train.trainer.strip() == "sb3":
        return _sb3_sac_config(train)
    horizon, settling = env.task.horizon or 1, 0 if train.guided else env.task.probed.dynamics.settling_steps or 0
    repeat = train.action_repeat or min(max(int(REPEAT_SHARE * settling), 1), LONGEST_REPEAT)
    repeat = max(1, min(repeat, horizon, train.budget // 2))
    usual_steps = max(EPISODE_SETTLINGS * settling, math.ceil(SHORTEST_SHARE * horizon)) if settling else horizon
    episode_steps = repeat * math.ceil((train.episode_steps or usual_steps) / repeat)
    envs, rollout, iterations = _split_budget(replace(train, steps=train.budget // repeat), 256, 8)
    fewest = 1 / 8 if repeat == 1 else 1 / 4
    rate, updates_per_action = train.learning_rate or 1e-3, min(max(SAC_UPDATES * repeat / train.budget, fewest), 1 / 2)
    return TrainConfig(
        envs=envs,
        rollout=rollout,
        iterations=iterations,
        minibatch=train.minibatch or 128,
        epochs=1,
        learning_rate=rate,
        final_rate=rate * 0.3,
        gae_lambda=0.0,
        entropy=train.entropy or 0.0,
        log_std=0.0,
        net=train.net or [128, 128],
        updates=math.ceil(updates_per_action * envs * rollout),
        n_step=math.ceil((5 if horizon > 200 else 3) / repeat),
        action_repeat=repeat,
        episode_steps=episode_steps if episode_steps < horizon else 0,
        lasting_noise=bool(settling),
        gamma=max(train.gamma**CUT_DISCOUNT_POWER, min(train.gamma, LOWEST_CUT_DISCOUNT)) * (episode_steps < horizon),
    )


def _sb3_sac_config(train: TrainSettings) -> TrainConfig:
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


def stock_config(env: Description) -> TrainConfig:
    """For a trainer that has defaults of its own. Only the envs and the budget are ours to say."""
    envs = env.task.train.envs or 1
    return TrainConfig(envs, 1, max(1, env.task.train.budget // envs), 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0, [])


def _split_budget(train: TrainSettings, size: float, envs: int) -> tuple[int, int, int]:
    """The envs, rollout and iterations that fill the budget with rollouts of about `size` steps in all."""
    envs = max(1, min(train.envs or envs, train.budget // 2))
    rollout = max(2, min(train.rollout or round(size / envs), train.budget // envs))
    # A rollout that nobody chose may stretch a little, to leave less of the budget over.
    lengths = [rollout] if train.rollout else range(rollout, rollout + rollout // 8 + 1)
    rollout = min(lengths, key=lambda length: train.budget % (envs * length))
    return envs, rollout, max(1, train.budget // (envs * rollout))


def _given(setting: float | None, usual: float) -> float:
    return usual if setting is None else setting
