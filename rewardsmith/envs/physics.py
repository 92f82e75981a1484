"""Finding an unwrapped env's clock and its MuJoCo model."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..task.settings import Probed


def step_seconds(env: Any) -> float:
    """What the env says a step takes, or else 1. `Probed.dt` beats it."""
    dt = getattr(env, "dt", None)
    return float(dt) if isinstance(dt, int | float | np.number) else 1.0


def mujoco_state(env: Any) -> Any:
    """Its `MjModel` and `MjData`, or None. A dm_control env may have new ones after each reset."""
    return _model_and_data(getattr(env, "model", None), getattr(env, "data", None)) or _dm_control_state(env)


def is_dm_control(env: Any) -> bool:
    return bool(state := _dm_control_state(env)) and state[0] is not getattr(env, "model", None)


def _dm_control_state(env: Any) -> Any:
    """shimmy passes `physics` on from the env inside it."""
    physics = getattr(env, "physics", None)
    return _model_and_data(*(getattr(getattr(physics, name, None), "ptr", None) for name in ("model", "data")))


def _model_and_data(model: Any, data: Any) -> Any:
    # An env that has not imported MuJoCo cannot hold a model, and importing it takes time.
    mujoco = sys.modules.get("mujoco")
    return (model, data) if mujoco and isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData) else None


def mujoco_reader(envs: Sequence[Any], probed: Probed) -> Any:
    if not mujoco_state(envs[0]) or (is_dm_control(envs[0]) and not probed.dm_control):
        return None
    from .mujoco_fields import MujocoReader

    # dm_control watches for divergence itself, and raises or ends the episode.
    return MujocoReader(list(map(mujoco_state, envs)), probed.renamed, watched=not probed.dm_control)
