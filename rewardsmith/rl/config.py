"""The RL algorithms and trainers: which one a task gets, and which go together."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from ..data.description import Description
from ..errors import InputError, suggest
from ..reward.combiners import COMBINERS
from ..task.references import is_reference
from ..task.settings import GPU_SIMULATORS, Task, TrainSettings, is_batch
from .hyperparameters import TrainConfig, open_ended, ppo_config, sac_config, short_horizon_config, stock_config

# Keys of `[train]` that `algo = "auto"` takes as written for one learner.
PPO_KEYS = ("rollout", "epochs", "entropy", "log_std", "sample_actions")
SAC_KEYS = ("action_repeat", "episode_steps", "shared_replay")
# Any other trainer is a `file.py:function` of the user's.
OWN_TRAINERS = ("auto", "population")
TRAINERS = (*OWN_TRAINERS, "sb3")


def trainers_of(task: Task) -> list[str]:
    """That of the search, and that of confirmation if it is another."""
    return list(dict.fromkeys([task.train.trainer, task.search.confirm_with or task.train.trainer]))


def settings_for(task: Task, trainer: str | None = None) -> TrainSettings:
    """`[train]` as `trainer` takes it, by default the task's. `kwargs` and SB3's other algorithms are for `sb3`.

    One that cannot be stopped needs a number of steps.
    """
    trainer, algo = (trainer or task.train.trainer).strip(), _algorithm_of(task)
    train = replace(task.train, trainer=trainer, algo=algo)
    if trainer != "sb3":
        train = replace(train, algo=algo if trainer in ALGORITHMS[algo].learners else "ppo", kwargs={})
    return train if _has_learner(train) else train.as_number()


def _has_learner(train: TrainSettings) -> bool:
    return train.trainer in ALGORITHMS[train.algo].learners and not train.kwargs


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
    if {task.parts.reward_model, task.parts.novelty} != {"none"}:  # A replay would hold rewards that are out of date.
        return "ppo"
    if any(trainer.strip() not in OWN_TRAINERS for trainer in trainers_of(task)) or train.sim in GPU_SIMULATORS:
        return "ppo"
    if any(getattr(train, key) is not None and getattr(train, key) is not False for key in PPO_KEYS):
        return "ppo"
    return probed.start_algo or ("sac" if probed.dynamics.settling_steps else "ppo")


def can_pause(task: Task, trainer: str | None = None) -> bool:
    """Whether a `Learner` trains, in slices. Otherwise a function does, in one piece (rl/external.py)."""
    return _has_learner(settings_for(task, trainer))


def trains_together(task: Task, trainer: str | None = None) -> bool:
    """Whether several trials share one job and one batch of envs. By default they do on a GPU simulator."""
    train = settings_for(task, trainer)
    by_default = train.trainer == "auto" and train.algo == "ppo" and train.sim in GPU_SIMULATORS
    # On a CPU, a batch for each trial keeps all the cores busy.
    return train.trainer == "population" or (by_default and (train.sim, train.device) != ("vector", "cpu"))


def resolve_config(env: Description, long_horizon: bool = True) -> TrainConfig:
    """`long_horizon=False` gives the settings of runs of format 1, in which PPO had no rule for long horizons."""
    train = settings_for(env.task)
    if not can_pause(env.task):
        config = stock_config if is_reference(train.trainer) else ALGORITHMS[train.algo].config
        return replace(config(trained_by(env)), external=True)
    if train.steps == "auto":
        return open_ended(env, ALGORITHMS[train.algo].config)
    return ALGORITHMS[train.algo].config(env) if long_horizon or train.algo != "ppo" else short_horizon_config(env)


def require_trainers(task: Task) -> None:
    """Refuse trainers, an algorithm and `kwargs` that do not go together, whatever the env."""
    algo, trainers = _algorithm_of(task), [trainer.strip() for trainer in trainers_of(task)]
    for trainer in trainers:
        if trainer not in TRAINERS and not is_reference(trainer):
            hint = f"Write `{trainer}:train`." if trainer.endswith(".py") else suggest(trainer.lower(), TRAINERS)
            hint = f"For that algorithm, use --trainer sb3 --algo {trainer}." if trainer in ALGORITHMS else hint
            raise InputError("bad-task", f"There is no trainer `{trainer}`. {hint} Your own is FILE.py:FUNCTION.")
        if is_batch(task) and not can_pause(task, trainer):
            problem = f"The trainer `{trainer}` needs single Gymnasium envs here, and `{task.env}` has only a batch"
            raise InputError("bad-task", f"{problem}. Use `ppo` or `sac` without [train.kwargs], and then export.")
    if not task.probed.resets_singly and (algo != "ppo" or not set(trainers) <= set(OWN_TRAINERS)):
        problem = f"`{task.env}` cannot reset single envs, and only rewardsmith's PPO trains on such a batch"
        raise InputError("bad-task", f'{problem}. Use that, or have `reset` follow options["reset_mask"].')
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
    if task.parts.learns and (task.train.shared_replay or not all(can_pause(task, each) for each in trainers)):
        problem = f"The method {task.search.method} learns its reward within rewardsmith's own training"
        remedy = "Use --trainer auto with no shared replay. The export has the frozen reward, for any trainer."
        raise InputError("bad-task", f"{problem}. {remedy}")
    if task.parts.reward_model == "alignment" and (algo != "ppo" or not set(trainers) <= set(OWN_TRAINERS)):
        raise InputError("bad-task", "The reward model `alignment` needs the gradients of rewardsmith's own PPO.")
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


@dataclass(frozen=True)
class Algorithm:
    """`sb3` names its class, and `learners` a `Learner` for each `train.trainer` that has one.

    They are imported on first use, as torch is slow to load.
    """

    sb3: str
    # The default hyperparameters for an env.
    config: Callable[[Description], TrainConfig] = stock_config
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
        ppo_config,
        {"auto": "ppo:PPO", "population": "ppo:PPO", "sb3": "sb3:Sb3Learner"},
        takes_masks=True,
    ),
    "sac": Algorithm(
        "stable_baselines3:SAC",
        sac_config,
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
    "maskable_ppo": Algorithm("sb3_contrib:MaskablePPO", ppo_config, actions="discrete", takes_masks=True),
    "qrdqn": Algorithm("sb3_contrib:QRDQN", actions="discrete", ignores=_GREEDY),
    "recurrent_ppo": Algorithm("sb3_contrib:RecurrentPPO", ppo_config),
    "tqc": Algorithm("sb3_contrib:TQC", actions="continuous", ignores=_ON_POLICY),
    "trpo": Algorithm("sb3_contrib:TRPO", ignores=("epochs", "entropy")),
}
