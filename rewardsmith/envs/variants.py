"""A task's variants: its env with other arguments, in which trained policies are evaluated and never trained."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from .. import status
from ..errors import InputError
from ..task.settings import Task, is_batch
from ..task.taskfile import merge_tables
from .make import make_task_env, with_own_dt
from .play import play
from .task_env import TaskEnv

R = TypeVar("R")

_TRIED_EPISODES = 2


def variant_of(task: Task, name: str) -> Task:
    """The probed `task` with the variant's arguments. A fast adapter may not follow them, so the env itself runs."""
    sim = task.train.sim if is_batch(task) or task.train.sim == "processes" else "generic"
    kwargs = merge_tables(task.env_kwargs, task.variants[name])
    return with_own_dt(replace(task, env_kwargs=kwargs, variants={}).updated("train", sim=sim))


def require_playable(task: Task, obs_size: int, outputs: int) -> None:
    """Refuse, before anything is trained, a variant that a policy of the task does not fit or that cannot be played."""

    def attempt(varied: Task) -> None:
        with make_task_env(varied, 2 if is_batch(task) else 1, ()) as task_env:
            _require_fit(task_env, obs_size, outputs)
            rng, before = np.random.default_rng(0), len(status.messages)
            played = play(task_env, range(_TRIED_EPISODES), lambda *_: task_env.random_actions(rng), "random")
            if all(episode.outcome.lost for episode in played):
                raise InputError("env-error", status.messages[before])

    for name, fault in play_variants(task, attempt)[1].items():
        raise InputError("bad-task", f"In the variant `{name}`: {fault}")


def play_variants(task: Task, played: Callable[[Task], R]) -> tuple[dict[str, R], dict[str, str]]:
    """What `played` gives in each variant, or else the fault that it met. That is a result, and stops no run."""
    results, faults = {}, {}
    for name in task.variants:
        try:
            results[name] = played(variant_of(task, name))
        except InputError as error:
            faults[name] = error.message
    return results, faults


def _require_fit(task_env: TaskEnv, obs_size: int, outputs: int) -> None:
    task_env.reset(range(task_env.num_envs))
    sizes = {"inputs": (task_env.obs.shape[1], obs_size), "outputs": (task_env.actions.outputs, outputs)}
    for what, (found, wanted) in sizes.items():
        if found != wanted:
            problem = f"A policy would need {found} {what}, and the task's has {wanted}."
            raise InputError("bad-task", f"{problem} A variant must keep the env's observation and action spaces.")
