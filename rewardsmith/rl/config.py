"""The RL algorithms, and their hyperparameters, which by default follow from the spaces, horizon and budget."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from ..data.description import Description
from ..errors import InputError, suggest
from ..reward.combiners import COMBINERS
from ..task.settings import SUITES, Task, TrainSettings, is_reference, suite_of

CURVE_POINTS = 16
# Checkpoints are evaluated only while that costs less than this share of the training steps so far.
EVALUATION_SHARE = 0.1
# The same for the last quarter of a training, whose best checkpoint is kept.
LATE_EVALUATION_SHARE = 0.2
# A reward is judged by the checkpoints after this share of the steps, as users' own trainers keep the last.
LAST_QUARTER = 0.75
LONG_HORIZON = 500
# Our SAC makes about this many updates in a training, but from one for 8 steps to one for 2.
SAC_UPDATES = 12_000
# Where an env settles, SAC holds an action for this share of the settling time, but for no more than these steps.
REPEAT_SHARE, LONGEST_REPEAT = 1 / 12, 4
# Training episodes there last for this multiple of the settling time, but for at least this share of the horizon.
EPISODE_SETTLINGS, SHORTEST_SHARE = 2, 0.25
# Keys of `[train]` that `algo = "auto"` takes as written for one learner.
PPO_KEYS = ("rollout", "epochs", "entropy", "log_std", "sample_actions")
SAC_KEYS = ("action_repeat", "episode_steps", "shared_replay")
GPU_SIMULATORS = ("warp", *SUITES)
# Any other trainer is a `file.py:function` of the user's.
OWN_TRAINERS = ("auto", "population")
TRAINERS = (*OWN_TRAINERS, "sb3")


@dataclass(frozen=True)
class TrainConfig:
    """A training is `iterations` rollouts of `rollout` actions in each of `envs` envs, never more than the budget.

    `entropy` is the weight of the entropy bonus. SAC tunes it if it is 0, and with `lasting_noise` brings it down
    slowly from a high start, and explores in bursts. Our SAC makes `updates` in an iteration, on returns over `n_step`
    actions. It holds each for `action_repeat` steps, and cuts most episodes after `episode_steps`, unless that is 0.
    An `external` trainer cannot pause, and has defaults of its own for what is 0 or empty.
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

    @property
    def size(self) -> int:
        """The env steps in one iteration."""
        return self.envs * self.rollout * self.action_repeat

    def iteration_at(self, share: float) -> int:
        """The iteration that ends this share of the budget; at least the first."""
        return max(1, round(share * self.iterations))

    def learning_rate_at(self, iteration: int) -> float:
        return self.learning_rate + (self.final_rate - self.learning_rate) * iteration / self.iterations


def trainers_of(task: Task) -> list[str]:
    """That of the search, and that of confirmation if it is another."""
    return list(dict.fromkeys([task.train.trainer, task.search.confirm_with or task.train.trainer]))


def settings_for(task: Task, trainer: str | None = None) -> TrainSettings:
    """`[train]` as `trainer` takes it, by default the task's. `kwargs` and SB3's other algorithms are for `sb3`."""
    trainer, algo = (trainer or task.train.trainer).strip(), _algorithm_of(task)
    if trainer == "sb3":
        return replace(task.train, trainer=trainer, algo=algo)
    return replace(task.train, trainer=trainer, algo=algo if trainer in ALGORITHMS[algo].learners else "ppo", kwargs={})


def trained_by(env: Description, trainer: str | None = None) -> Description:
    return replace(env, task=replace(env.task, train=settings_for(env.task, trainer)))


def algorithm_name(text: str) -> str:
    """Its key in `ALGORITHMS`, however it is spelt: `RecurrentPPO` is `recurrent_ppo`."""
    names = {name.replace("_", ""): name for name in ALGORITHMS}
    if name := names.get(re.sub(r"[\s_-]", "", text.lower())):
        return name
    raise InputError("bad-task", f"There is no algorithm `{text}`. {suggest(text.lower(), ALGORITHMS)}")


def _algorithm_of(task: Task) -> str:
    """`auto` is SAC where the probe found that the env settles, as an arm does, and for guided training. Else PPO."""
    train, probed = task.train, task.probed
    if train.algo.strip().lower() != "auto":
        return algorithm_name(train.algo)
    if train.guided or any(getattr(train, key) for key in SAC_KEYS):
        return "sac"
    if any(trainer.strip() not in OWN_TRAINERS for trainer in trainers_of(task)) or train.sim in GPU_SIMULATORS:
        return "ppo"
    if any(getattr(train, key) is not None and getattr(train, key) is not False for key in PPO_KEYS):
        return "ppo"
    return probed.start_algo or ("sac" if probed.dynamics.settling_steps else "ppo")


def can_pause(task: Task, trainer: str | None = None) -> bool:
    """Whether a `Learner` trains, in slices. Otherwise a function does, in one piece (rl/external.py)."""
    train = settings_for(task, trainer)
    return train.trainer in ALGORITHMS[train.algo].learners and not train.kwargs


def trains_together(task: Task, trainer: str | None = None) -> bool:
    """Whether several trials share one job and one batch of envs. By default they do on a GPU simulator."""
    train = settings_for(task, trainer)
    by_default = train.trainer == "auto" and train.algo == "ppo" and train.sim in GPU_SIMULATORS
    return train.trainer == "population" or by_default


def resolve_config(env: Description, long_horizon: bool = True) -> TrainConfig:
    """`long_horizon=False` gives the settings of runs of format 1, in which PPO had no rule for long horizons."""
    train = settings_for(env.task)
    if not can_pause(env.task):
        config = _stock_config if is_reference(train.trainer) else ALGORITHMS[train.algo].config
        return replace(config(env), external=True)
    return ALGORITHMS[train.algo].config(env) if long_horizon or train.algo != "ppo" else _short_horizon_config(env)


def require_trainers(task: Task) -> None:
    """Refuse trainers, an algorithm and `kwargs` that do not go together, whatever the env."""
    algo, trainers = _algorithm_of(task), [trainer.strip() for trainer in trainers_of(task)]
    for trainer in trainers:
        if trainer not in TRAINERS and not is_reference(trainer):
            hint = f"Write `{trainer}:train`." if trainer.endswith(".py") else suggest(trainer.lower(), TRAINERS)
            hint = f"For that algorithm, use --trainer sb3 --algo {trainer}." if trainer in ALGORITHMS else hint
            raise InputError("bad-task", f"There is no trainer `{trainer}`. {hint} Your own is FILE.py:FUNCTION.")
        if suite_of(task) and not can_pause(task, trainer):
            problem = f"The trainer `{trainer}` needs single Gymnasium envs here, and {suite_of(task)} has only a batch"
            raise InputError("bad-task", f"{problem}. Use `ppo` or `sac` without [train.kwargs], and then export.")
    if task.train.kwargs and "sb3" not in trainers:
        remedy = "Use --trainer sb3 or --confirm-with sb3, or leave it out."
        raise InputError("bad-task", f"[train.kwargs] holds arguments for Stable-Baselines3. {remedy}")
    key = next((key for key in SAC_KEYS if getattr(task.train, key)), None)
    if key and (algo != "sac" or not set(trainers) & set(OWN_TRAINERS)):
        remedy = "Use --trainer auto and --algo auto, or leave it out."
        raise InputError("bad-task", f"`train.{key}` is a setting of rewardsmith's own SAC. {remedy}")
    if task.train.shared_replay and COMBINERS[task.parts.combiner].stateful:
        problem = f"The combiner `{task.parts.combiner}` (method {task.search.method}) cannot score stored episodes"
        raise InputError("bad-task", f"{problem}. Leave out `train.shared_replay`.")
    if task.train.guided and (task.train.action_repeat or 1) > 1:
        raise InputError("bad-task", "A guide acts at every step, so --guided takes no `train.action_repeat`.")
    if all(settings_for(task, trainer).algo != algo for trainer in trainers):
        others = " or ".join(sorted({"sb3", *ALGORITHMS[algo].learners} - {"population"}, reverse=True))
        raise InputError("bad-task", f"The {trainers[0]} trainer has no {algo.upper()}. Use --trainer {others}.")


def require_learner(env: Description) -> None:
    """Refuse an env that the task's algorithm cannot take, or a trainer that lacks it."""
    require_trainers(env.task)
    for trainer in trainers_of(env.task):
        algo = settings_for(env.task, trainer).algo
        algorithm, name = ALGORITHMS[algo], algo.upper()
        if algo == "sac" and env.discrete and trainer.strip() == "sb3":
            raise InputError("bad-task", "SB3's SAC needs continuous actions. Use --trainer auto, or --algo ppo.")
        if algorithm.actions == ("continuous" if env.discrete else "discrete"):
            raise InputError("bad-task", f"{name} needs {algorithm.actions} actions. Use --algo ppo.")
        if env.images and not algorithm.takes_images and can_pause(env.task, trainer):
            raise InputError("bad-task", f"{name} takes no image observations. Use --algo ppo.")
        if env.task.probed.masked and not algorithm.takes_masks:
            raise InputError("bad-task", f"{name} cannot follow the env's action masks. Use --algo ppo.")


def _ppo_config(env: Description) -> TrainConfig:
    if (env.task.horizon or 1) > LONG_HORIZON and not (env.discrete or env.images):
        return _long_horizon_config(env.task.train, _actuators(env))
    return _short_horizon_config(env)


def _actuators(env: Description) -> int:
    return math.prod(next(entry.field.shape for entry in env.fields if entry.field.name == "action"))


def _initial_log_std(env: Description) -> float:
    """A sluggish env averages noise away, so it gets more. Many actuators get less if random play soon ends."""
    if env.task.probed.dynamics.sluggish:
        return 0.0
    ends_early = sum(env.random.endings.get(ending, 0.0) for ending in ("failed", "terminated")) > 0.5
    return -1.0 if ends_early and _actuators(env) > 6 else -0.4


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
        entropy=_given(train.entropy, 0.01 if discrete else 0.0 if env.task.probed.dynamics.sluggish else 0.003),
        log_std=_given(train.log_std, _initial_log_std(env)),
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
    """A small budget means costly steps, so each is learned from more often."""
    train = env.task.train
    if train.trainer.strip() == "sb3":
        return _sb3_sac_config(train)
    horizon, settling = env.task.horizon or 1, 0 if train.guided else env.task.probed.dynamics.settling_steps or 0
    repeat = train.action_repeat or min(max(int(REPEAT_SHARE * settling), 1), LONGEST_REPEAT)
    repeat = max(1, min(repeat, horizon, train.steps // 2))
    usual_steps = max(EPISODE_SETTLINGS * settling, math.ceil(SHORTEST_SHARE * horizon)) if settling else horizon
    episode_steps = repeat * math.ceil((train.episode_steps or usual_steps) / repeat)
    envs, rollout, iterations = _split_budget(replace(train, steps=train.steps // repeat), 256, 8)
    fewest = 1 / 8 if repeat == 1 else 1 / 4
    rate, updates_per_action = train.learning_rate or 1e-3, min(max(SAC_UPDATES * repeat / train.steps, fewest), 1 / 2)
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


def _stock_config(env: Description) -> TrainConfig:
    """For a trainer that has defaults of its own. Only the envs and the budget are ours to say."""
    envs = env.task.train.envs or 1
    return TrainConfig(envs, 1, max(1, env.task.train.steps // envs), 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0, [])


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
    """`sb3` names its class, and `learners` a `Learner` for each `train.trainer` that has one.

    They are imported on first use, as torch is slow to load.
    """

    sb3: str
    # The default hyperparameters for an env.
    config: Callable[[Description], TrainConfig] = _stock_config
    learners: dict[str, str] = field(default_factory=dict)
    actions: Literal["any", "continuous", "discrete"] = "any"
    takes_images: bool = True
    takes_masks: bool = False
    # Keys of `[train]` that it would ignore, and that a task file therefore may not set.
    ignores: tuple[str, ...] = ()


_ON_POLICY = ("epochs", "log_std", "sample_actions", "rollout")
_GREEDY = (*_ON_POLICY, "entropy")
# By `train.algo`.
ALGORITHMS = {
    "ppo": Algorithm(
        "stable_baselines3:PPO",
        _ppo_config,
        {"auto": "ppo:PPO", "population": "ppo:PPO", "sb3": "sb3:Sb3Learner"},
        takes_masks=True,
    ),
    "sac": Algorithm(
        "stable_baselines3:SAC",
        _sac_config,
        {"auto": "sac:SAC", "population": "sac:SAC", "sb3": "sb3:Sb3Learner"},
        takes_images=False,
        takes_masks=True,
        ignores=("epochs", "log_std", "sample_actions"),
    ),
    "a2c": Algorithm("stable_baselines3:A2C", ignores=("epochs", "minibatch")),
    "ddpg": Algorithm("stable_baselines3:DDPG", actions="continuous", ignores=_GREEDY),
    "dqn": Algorithm("stable_baselines3:DQN", actions="discrete", ignores=_GREEDY),
    "td3": Algorithm("stable_baselines3:TD3", actions="continuous", ignores=_GREEDY),
    "ars": Algorithm("sb3_contrib:ARS", ignores=(*_GREEDY, "minibatch")),
    "crossq": Algorithm("sb3_contrib:CrossQ", actions="continuous", ignores=_ON_POLICY),
    "maskable_ppo": Algorithm("sb3_contrib:MaskablePPO", _ppo_config, actions="discrete", takes_masks=True),
    "qrdqn": Algorithm("sb3_contrib:QRDQN", actions="discrete", ignores=_GREEDY),
    "recurrent_ppo": Algorithm("sb3_contrib:RecurrentPPO", _ppo_config),
    "tqc": Algorithm("sb3_contrib:TQC", actions="continuous", ignores=_ON_POLICY),
    "trpo": Algorithm("sb3_contrib:TRPO", ignores=("epochs", "entropy")),
}
