"""What playing an env shows of its physics: how long a step takes, and whether dm_control's model keeps its parts."""

import math
import statistics
from collections.abc import Collection
from operator import attrgetter
from typing import Any

import gymnasium as gym
import numpy as np

from .generic import GenericSim
from .physics import is_dm_control, mujoco_state, step_seconds
from .spaces import Actions

_TIMED_STEPS = 3
_COMPARED_RESETS = 4


def measured_dt(sim: GenericSim, env: gym.Env) -> float | None:
    """The seconds that a step of `env`, the only one in `sim`, takes. None where its `dt` is right or nothing tells."""
    inner = env.unwrapped
    if read_clock(inner) is None:
        return float(inner.sim.dt) if _comes_from(inner, "panda_gym") and not hasattr(inner, "dt") else None  # type: ignore[attr-defined]
    actions, rng, spans, over = Actions(sim.action_space), np.random.default_rng(0), [], True
    for seed in range(_TIMED_STEPS):
        if over:
            sim.reset(np.arange(1), [seed])
        before = read_clock(inner) or 0.0
        stepped = sim.step(actions.sample(rng, 1, sim.masks))
        spans.append((read_clock(inner) or 0.0) - before)
        over = bool(stepped.terminated[0] or stepped.truncated[0])
    # A clock is a running sum, whose last digits are rounding.
    dt = float(f"{statistics.median(spans):.9g}")
    return dt if dt > 0 and not math.isclose(dt, step_seconds(inner), rel_tol=1e-6) else None


def clock_path(env: Any) -> str | None:
    """The attributes that lead to its clock. Only one that is known to count seconds: others count steps, or hours."""
    if mujoco_state(env):
        return "physics.data.ptr.time" if is_dm_control(env) else "data.time"
    return "time" if _comes_from(env, "highway_env") and hasattr(env, "time") else None


def read_clock(env: Any) -> float | None:
    return attrgetter(path)(env) if (path := clock_path(env)) else None


def _comes_from(env: Any, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(env).__mro__)


def dm_control_names(env: gym.Env, taken: Collection[str]) -> dict[str, str] | None:
    """Other names for those fields of a dm_control model whose own are `taken`, as by the observation.

    None for any other env, and for one that builds other parts at each reset, as a maze does.
    """
    if not is_dm_control(env.unwrapped):
        return None
    from .mujoco_fields import MujocoFields, are_alike

    models = [mujoco_state(env.unwrapped)[0]]
    for seed in range(_COMPARED_RESETS):
        GenericSim([env], tolerant=True).reset(np.arange(1), [seed])
        models.append(mujoco_state(env.unwrapped)[0])
    if not are_alike(models):
        return None
    names, renamed = MujocoFields(models[0]).fields, {}
    for name in (name for name in names if name in taken):
        renamed[name] = name
        while renamed[name] in taken or renamed[name] in names:
            renamed[name] = f"mj_{renamed[name]}"
    return renamed
