"""The worker's job behind `init`: what an env offers that a task file could name."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.task import Task
from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.opening import open_world, seed_globals, settle
from ..envs.spaces import Actions
from ..workers.job import Context

STEPS = 400
GUESSED_HORIZON = 200
SLOW_SECONDS = 0.0007
_LARGEST = 64


def survey(args: dict[str, Any], context: Context) -> dict[str, Any]:
    """The horizon, the fields that need no naming, and each number in `info` and on the env, by its expression."""
    task, limited = Task.from_dict(args["task"]), True
    seed_globals(0)
    try:
        task = settle(task, context.beat)
    except InputError as error:
        if error.code != "no-horizon":
            raise
        task, limited = settle(replace(task, horizon=GUESSED_HORIZON), context.beat), False
    with closing((world := open_world(task, 1)).sim):
        world.reset([0])
        fields = {field.name: list(field.shape) for field in world.fields}
    env, rng = Loader(task).env_factory()(), np.random.default_rng(0)
    seen: dict[str, list[np.ndarray]] = {}
    with closing(sim := GenericSim([env])):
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
    return {
        "horizon": task.horizon,
        "limited": limited,
        "slow": stepping / STEPS > SLOW_SECONDS,
        "sim": task.train.sim,
        "observation_space": str(sim.observation_space),
        "action_space": str(sim.action_space),
        "images": bool(world.images),
        "fields": fields,
        "mujoco": list(sim.fields),
        "sources": {source: _summary(values) for source, values in seen.items() if len({v.shape for v in values}) == 1},
    }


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
