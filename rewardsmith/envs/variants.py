"""A task's variants: its env with other arguments, in which trained policies are evaluated and never trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..errors import InputError
from ..task.settings import Task, suite_of
from ..task.taskfile import merge_tables
from .make import make_task_env, with_own_dt
from .task_env import TaskEnv


def variant_of(task: Task, name: str) -> Task:
    """The probed `task` with the variant's arguments. A fast adapter may not follow them, so the env itself runs."""
    sim = task.train.sim if suite_of(task) or task.train.sim == "processes" else "generic"
    kwargs = merge_tables(task.env_kwargs, task.variants[name])
    return with_own_dt(replace(task, env_kwargs=kwargs, variants={}).updated("train", sim=sim))


def require_playable(task: Task, obs_size: int, outputs: int) -> None:
    """Refuse, before anything is trained, a variant that cannot be made or that a policy of the task does not fit."""
    for name in task.variants:
        with in_variant(name), make_task_env(variant_of(task, name), 2 if suite_of(task) else 1, ()) as task_env:
            _require_fit(task_env, obs_size, outputs)


@contextmanager
def in_variant(name: str) -> Iterator[None]:
    """Has an error say which variant it came from."""
    try:
        yield
    except InputError as error:
        raise InputError(error.code, f"In the variant `{name}`: {error.message}") from None


def _require_fit(task_env: TaskEnv, obs_size: int, outputs: int) -> None:
    task_env.reset(range(task_env.num_envs))
    sizes = {"inputs": (task_env.obs.shape[1], obs_size), "outputs": (task_env.actions.outputs, outputs)}
    for what, (found, wanted) in sizes.items():
        if found != wanted:
            problem = f"A policy would need {found} {what}, and the task's has {wanted}."
            raise InputError("bad-task", f"{problem} A variant must keep the env's observation and action spaces.")
