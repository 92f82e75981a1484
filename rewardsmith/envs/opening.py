"""Choosing the adapter for a task, and settling what its file leaves to the env."""

import random
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from ..core.errors import InputError, suggest
from ..core.task import Task
from .generic import GenericSim
from .loading import Loader
from .readers import Reader, as_numbers, readers_of
from .sim import Sim
from .spaces import Actions
from .world import World

# Random steps that are always played to see the types of `from` fields, and the most to find a key or time limit.
_SETTLE_STEPS = 300
_MOST_SETTLE_STEPS = 12_000


def seed_globals(seed: int) -> None:
    """For envs that draw from the global generators."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def open_world(task: Task, num_envs: int, reads: Collection[str] | None = None) -> World:
    """N envs of a task that `settle` has completed."""
    loader = Loader(task)
    make = loader.env_factory()
    sim: Sim
    if task.train.sim == "batch":
        from .batch import BatchSim

        sim = BatchSim(make, num_envs)
    else:
        sim = GenericSim([make() for _ in range(num_envs)], readers_of(task, loader))
    if "mujoco" in sys.modules:
        from .mujoco_fields import silence_warnings

        silence_warnings()
    return World(task, sim, loader, reads)


def settle(task: Task, beat: Callable[[], None] = lambda: None) -> Task:
    """The task with its adapter, its horizon and the starting value of each `from` field filled in."""
    loader = Loader(task)
    make = loader.env_factory()
    env = make()
    sim, readers = GenericSim([env]), readers_of(task, loader)
    for reader in readers:
        if reader.name in sim.fields:
            raise InputError("bad-task", f"The field `{reader.name}` exists already. Give yours another name.")
    horizon = min(filter(None, (task.horizon, sim.time_limit)), default=None)
    seen, keys, horizon = _watch(sim, env, task, readers, horizon, beat)
    sim.close()
    if horizon is None:
        raise InputError("no-horizon", "The env has no time limit. Set `horizon`, the most steps in an episode.")
    fields = dict(task.fields)
    for reader in readers:
        initial = _initial(reader, fields[reader.name].initial, seen[reader.name], keys)
        fields[reader.name] = replace(fields[reader.name], initial=initial)
    return replace(task, horizon=horizon, fields=fields, train=replace(task.train, sim=_adapter(task, make)))


def _watch(
    sim: GenericSim, env: gym.Env, task: Task, readers: list[Reader], horizon: int | None, beat: Callable[[], None]
) -> tuple[dict[str, list[Any]], set[str], int | None]:
    """Play at random. Returns the values of each reader, the keys of `info`, and the horizon if one is known."""
    rng, actions, only = np.random.default_rng(0), Actions(sim.action_space), np.arange(1)
    seen: dict[str, list[Any]] = {reader.name: [] for reader in readers}
    keys: set[str] = set()
    length: int | None = None
    for step in range(_MOST_SETTLE_STEPS):
        if length is None:
            sim.reset(only, None if step else [0])
            length = 0
        else:
            stepped = sim.step(actions.sample(rng, 1))
            length += 1
            horizon = horizon or (length if stepped.truncated[0] else None)
            length = None if stepped.terminated[0] or stepped.truncated[0] or length == horizon else length
        obs, info = sim.returned[0]
        keys.update(map(str, info))
        for reader in readers:
            value = reader.raw(obs, info, env.unwrapped)
            if value is not None:
                seen[reader.name] += reader.items(value).values() if task.fields[reader.name].max_items else [value]
        beat()
        awaited = [name for name, values in seen.items() if not values and task.fields[name].initial is None]
        if horizon and not awaited and step >= (_SETTLE_STEPS if readers else 1):
            break
    return seen, keys, horizon


def _initial(reader: Reader, given: Any, values: list[Any], keys: set[str]) -> Any:
    """The starting value, in the shape and type of the values seen."""
    if not values:
        if given is not None:
            return as_numbers(reader.name, [given])[0].tolist()
        key = str(reader.missing.args[0]) if reader.missing and reader.missing.args else None
        cause = (
            f"the key `{key}` never appeared. Of the keys in `info`: {suggest(key, keys)}" if key else "it was empty."
        )
        remedy = "If it appears only in rare steps, set the field's `initial`."
        raise InputError("bad-field", f"The field `{reader.name}` got no value in random play: {cause} {remedy}")
    seen = as_numbers(reader.name, values)
    start = as_numbers(reader.name, [False if given is None else given])[0]
    if np.any(start != start.astype(seen.dtype)):
        seen = seen.astype(start.dtype)
    try:
        return np.broadcast_to(start, seen.shape[1:]).astype(seen.dtype).tolist()
    except ValueError:
        shapes = f"has shape {start.shape}, but the field has shape {seen.shape[1:]}"
        raise InputError("bad-field", f"`fields.{reader.name}.initial` {shapes}.") from None


def _adapter(task: Task, make: Callable[[], gym.Env]) -> Any:
    if task.train.sim == "generic":
        return "generic"
    obstacle: str | None
    if any(spec.source for spec in task.fields.values()):
        obstacle = "a field uses `from`, which reads a real env"
    elif "mujoco" not in sys.modules:
        obstacle = "it is not a MuJoCo env"
    else:
        from .batch import why_not

        obstacle = why_not(make)
    if obstacle and task.train.sim == "batch":
        raise InputError("bad-task", f"The batch adapter cannot run `{task.env}`: {obstacle}.")
    return "generic" if obstacle else "batch"
