"""The job behind `init`: what an env offers to a task file."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.description import SourceRange, Survey
from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.make import complete_task, make_task_env
from ..envs.spaces import Actions
from ..envs.task_env import TaskEnv
from ..errors import InputError
from ..task.settings import Task, suite_of
from ..workers.job import Context, job

SURVEY_STEPS = 400
GUESSED_HORIZON = 200
SLOW_STEP_SECONDS = 0.0007
_LARGEST = 64
# An odd count, which few other axes have.
_SUITE_ENVS, _SUITE_STEPS = 11, 40
_BOOKKEEPING = re.compile(r"^(_|reset_)|_buf$")


@job("driver")
def survey(context: Context, task: Task) -> Survey:
    """The horizon, the fields that need no naming, and each number in `info` and on the env, by its expression."""
    limited = True
    try:
        task = complete_task(task)
    except InputError as error:
        if error.code != "no-horizon":
            raise
        task, limited = complete_task(replace(task, horizon=GUESSED_HORIZON)), False
    with make_task_env(task, _SUITE_ENVS if suite_of(task) else 1) as task_env:
        task_env.reset(range(task_env.num_envs))
        if suite_of(task):
            sim, seen, slow = task_env.sim, _watch_suite(task_env), False
        else:
            sim, seen, slow = _watch_env(task)
        return Survey(
            sim=task.train.sim,
            horizon=task.horizon,
            limited=limited,
            observation_space=str(sim.observation_space),
            action_space=str(sim.action_space),
            images=bool(task_env.images),
            slow=slow,
            fields={field.name: list(field.shape) for field in task_env.fields},
            mujoco=[] if suite_of(task) else list(sim.fields),
            sources={key: _source_range(values) for key, values in seen.items() if len({v.shape for v in values}) == 1},
        )


def _watch_suite(task_env: TaskEnv) -> dict[str, list[np.ndarray]]:
    """A suite's env keeps its goals and the like in tensors with a row for each env."""
    import torch

    sim: Any = task_env.sim
    rng = np.random.default_rng(0)
    seen: dict[str, list[np.ndarray]] = defaultdict(list)
    for _ in range(_SUITE_STEPS):
        task_env.step_at_random(rng)
        for name, value in getattr(getattr(sim.inner, "env", None), "__dict__", {}).items():
            if torch.is_tensor(value) and value.shape[:1] == (task_env.num_envs,) and not _BOOKKEEPING.search(name):
                seen[f"env.{name}"] += [row for row in value.detach().cpu().numpy() if 0 < row.size <= _LARGEST]
    return seen


def _watch_env(task: Task) -> tuple[GenericSim, dict[str, list[np.ndarray]], bool]:
    """Play at random in the real env. Gives its adapter, the values of each source, and whether it steps slowly."""
    env, rng = Loader(task).env_factory()(), np.random.default_rng(0)
    seen: dict[str, list[np.ndarray]] = defaultdict(list)
    with closing(sim := GenericSim([env], tolerant=True)):
        actions, over, stepping = Actions(sim.action_space), True, 0.0
        for step in range(SURVEY_STEPS):
            if over or step % (task.horizon or 1) == 0:
                sim.reset(np.arange(1), [step])
            began = time.process_time()
            stepped = sim.step(actions.sample(rng, 1, sim.masks))
            stepping += time.process_time() - began
            over = bool(stepped.terminated[0] or stepped.truncated[0])
            for source, value in (*_entries("info", sim.returned[0][1]), *_attributes(env.unwrapped)):
                seen[source].append(value)
    return sim, seen, stepping / SURVEY_STEPS > SLOW_STEP_SECONDS


def _entries(source: str, value: Any, depth: int = 0) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping):
        for key, entry in value.items() if depth < 3 else ():
            if isinstance(key, str):
                yield from _entries(f"{source}[{key!r}]", entry, depth + 1)
    elif isinstance(value, int | float | np.number | np.bool_ | np.ndarray | list | tuple):
        try:
            array = np.array(value)
        except (ValueError, TypeError):
            return
        if array.dtype.kind in "biuf" and 0 < array.size <= _LARGEST:
            yield source, array


def _attributes(env: Any) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in vars(env).items():
        if name.isidentifier() and not name.startswith("_") and name != "metadata":
            yield from _entries(f"env.{name}", value)


def _source_range(values: list[np.ndarray]) -> SourceRange:
    stacked = np.array(values, float)
    finite = stacked[np.isfinite(stacked)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (None, None)
    return SourceRange(list(stacked.shape[1:]), low, high, varies=bool((stacked != stacked[0]).any()))
