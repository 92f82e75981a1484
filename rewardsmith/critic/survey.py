"""The worker's job behind `init`: what an env offers that a task file could name."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.make import make_task_env, settle
from ..envs.seeding import seed_globals
from ..envs.sim import Sim
from ..envs.spaces import Actions
from ..envs.task_env import TaskEnv
from ..errors import InputError
from ..task.settings import Task, suite_of
from ..workers.job import Context, job

STEPS = 400
GUESSED_HORIZON = 200
SLOW_SECONDS = 0.0007
_LARGEST = 64
# An odd count, which few other axes have.
_SUITE_ENVS, _SUITE_STEPS = 11, 40
_BOOKKEEPING = re.compile(r"^(_|reset_)|_buf$")


@job("driver")
def survey(context: Context, task: Task) -> dict[str, Any]:
    """The horizon, the fields that need no naming, and each number in `info` and on the env, by its expression."""
    limited = True
    seed_globals(0)
    try:
        task = settle(task, context.beat)
    except InputError as error:
        if error.code != "no-horizon":
            raise
        task, limited = settle(replace(task, horizon=GUESSED_HORIZON), context.beat), False
    with closing((task_env := make_task_env(task, _SUITE_ENVS if suite_of(task) else 1)).sim):
        task_env.reset(range(task_env.num_envs))
        fields = {field.name: list(field.shape) for field in task_env.fields}
        found = _watch_suite(task_env, context) if suite_of(task) else _watch_env(task, context)
    seen = found.pop("seen")
    return {
        **found,
        "horizon": task.horizon,
        "limited": limited,
        "sim": task.train.sim,
        "images": bool(task_env.images),
        "fields": fields,
        "sources": {source: _summary(values) for source, values in seen.items() if len({v.shape for v in values}) == 1},
    }


def _watch_suite(task_env: TaskEnv, context: Context) -> dict[str, Any]:
    """A suite's env keeps its goals and the like in tensors with a row for each env."""
    import torch

    sim: Any = task_env.sim
    rng = np.random.default_rng(0)
    seen: dict[str, list[np.ndarray]] = defaultdict(list)
    for _ in range(_SUITE_STEPS):
        if len(ended := np.flatnonzero(task_env.step(task_env.actions.sample(rng, task_env.num_envs)).done)):
            task_env.restart(ended)
        for name, value in getattr(getattr(sim.inner, "env", None), "__dict__", {}).items():
            if torch.is_tensor(value) and value.shape[:1] == (task_env.num_envs,) and not _BOOKKEEPING.search(name):
                seen[f"env.{name}"] += [row for row in value.detach().cpu().numpy() if 0 < row.size <= _LARGEST]
        context.beat()
    return {**_spaces(sim), "slow": False, "mujoco": [], "seen": seen}


def _spaces(sim: Sim) -> dict[str, str]:
    return {"observation_space": str(sim.observation_space), "action_space": str(sim.action_space)}


def _watch_env(task: Task, context: Context) -> dict[str, Any]:
    env, rng = Loader(task).env_factory()(), np.random.default_rng(0)
    seen: dict[str, list[np.ndarray]] = {}
    with closing(sim := GenericSim([env], tolerant=True)):
        actions, over, stepping = Actions(sim.action_space), True, 0.0
        for step in range(STEPS):
            if over or step % (task.horizon or 1) == 0:
                sim.reset(np.arange(1), [step])
            began = time.process_time()
            stepped = sim.step(actions.sample(rng, 1))
            stepping += time.process_time() - began
            over = bool(stepped.terminated[0] or stepped.truncated[0])
            for source, value in (*_entries("info", sim.returned[0][1]), *_attributes(env.unwrapped)):
                seen.setdefault(source, []).append(value)
            context.beat()
    return {**_spaces(sim), "slow": stepping / STEPS > SLOW_SECONDS, "mujoco": list(sim.fields), "seen": seen}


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


def _summary(values: list[np.ndarray]) -> dict[str, Any]:
    stacked = np.array(values, float)
    finite = stacked[np.isfinite(stacked)]
    return {
        "shape": list(stacked.shape[1:]),
        "low": float(finite.min()) if finite.size else None,
        "high": float(finite.max()) if finite.size else None,
        "varies": bool((stacked != stacked[0]).any()),
    }
