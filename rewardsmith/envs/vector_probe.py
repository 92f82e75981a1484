"""Finding out whether a task's env is a vector env, and what such an env can do."""

import inspect
from collections import defaultdict
from contextlib import closing, suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from ..errors import InputError
from ..status import heartbeat
from ..task.settings import Task
from .from_fields import with_initial
from .loading import Loader
from .sim import Reading
from .spaces import Actions, leaves
from .vector import VectorSim, make_batch, on_host

# An odd count, which few other axes have.
_ENVS = 17
_MASK_TRIES, _MOST_STEPS, _FIELD_STEPS = 8, 12_000, 300


def is_vector(task: Task) -> bool:
    """A factory that takes `num_envs` may still be that of single envs, if it can do without."""
    loader, parameter = Loader(task), None
    with suppress(ValueError):  # A class that is written in C may have no signature.
        parameter = inspect.signature(loader.factory()).parameters.get("num_envs")
    if parameter is None:
        return False
    if parameter.default is parameter.empty and "num_envs" not in task.env_kwargs:
        return True
    with suppress(InputError):
        env = make_batch(task, loader, 2)
        with suppress(Exception):
            env.close()
        return isinstance(env, VectorEnv)
    return False


def probe_vector(task: Task) -> tuple[Task, int | None]:
    """The task with what was found, and the step at which the env truncates episodes, if there is one."""
    if task.train.sim not in ("auto", "vector"):
        raise InputError("bad-task", f"`{task.env}` is a vector env, not one for `{task.train.sim}`. Leave `sim` out.")
    loader = Loader(task)
    with closing(VectorSim(task, loader, make_batch(task, loader, _ENVS), _ENVS)) as sim:
        _require_readable(sim, task)
        limit = sim.time_limit or (None if task.horizon or task.episode.time_limit else _truncation_step(sim))
        task = _with_fields(sim, task).updated("probed", resets_singly=_resets_singly(sim))
    return task.updated("train", sim="vector"), limit


def _require_readable(sim: VectorSim, task: Task) -> None:
    for reader in sim.readers:
        if task.fields[reader.name].max_items:
            raise InputError("bad-field", f"The field `{reader.name}` cannot have `max_items` on a vector env.")
        if reader.reads_env and sim.mode is AutoresetMode.SAME_STEP:
            problem = (
                f"The field `{reader.name}` reads `env`, which has already reset when an episode's last step returns"
            )
            raise InputError("bad-field", f"{problem}. Put the value in `info` and in its `final_info`, and read that.")


def _reset(sim: VectorSim, seed: int) -> Reading:
    return sim.reset(np.arange(_ENVS), [seed])


def _step(sim: VectorSim, rng: np.random.Generator) -> tuple[Reading, np.ndarray, np.ndarray]:
    """A random step: what it led to, where it ended an episode, and where by truncation."""
    heartbeat()
    stepped = sim.step(sim.array(Actions(sim.action_space).sample(rng, _ENVS)))
    return stepped.reading, on_host(stepped.terminated | stepped.truncated), on_host(stepped.truncated)


def _rows(sim: VectorSim) -> np.ndarray:
    parts = [on_host(leaf.pick(sim.obs)).reshape(_ENVS, -1) for leaf in leaves(sim.observation_space).values()]
    return np.concatenate(parts, axis=1, dtype=float)


def _resets_singly(sim: VectorSim) -> bool:
    """Whether `reset_mask` resets the envs that it flags, and no others. Many envs take no notice of it."""
    rng, mask = np.random.default_rng(0), np.arange(_ENVS) % 2 == 0
    for tried in range(_MASK_TRIES):
        _reset(sim, tried)
        for _ in range(2 + tried):
            ended = _step(sim, rng)[1]
            if ended.any():
                break
        before = _rows(sim)
        try:
            sim.reset_masked(mask.copy())
        except InputError:
            return False
        if (changed := (_rows(sim) != before).any(axis=1)).any():
            return not changed[~mask].any()
    return False


def _truncation_step(sim: VectorSim) -> int | None:
    """That of all the first episodes that do not terminate sooner."""
    rng, going, truncated_at = np.random.default_rng(0), np.ones(_ENVS, bool), set()
    _reset(sim, 0)
    for step in range(1, _MOST_STEPS):
        _, ended, truncated = _step(sim, rng)
        truncated_at |= {step} if (truncated & going).any() else set()
        if not (going := going & ~ended).any():
            return step if truncated_at == {step} else None
        if sim.mode is AutoresetMode.DISABLED and ended.any():
            with suppress(InputError):
                sim.reset_masked(ended.copy())
    return None


def _with_fields(sim: VectorSim, task: Task) -> Task:
    """With the starting value of each `from` field, in the shape and type that random play shows."""
    rng, keys = np.random.default_rng(0), set[str]()
    seen: dict[str, list[Any]] = defaultdict(list)
    ended = np.ones(_ENVS, bool)
    for step in range(_FIELD_STEPS if sim.readers else 0):
        if ended.any():
            _reset(sim, step)
        ended = _step(sim, rng)[1]
        for info in (sim.info, sim.info.get("final_info", {})):
            keys.update(info)
            for reader in sim.readers:
                rows, missing = sim.read_field(reader, sim.obs, info)
                seen[reader.name] += [] if rows is None else list(on_host(rows)[~on_host(missing)][:1])
    return with_initial(task, sim.readers, seen, keys)
