"""Finding an unwrapped env's clock and its MuJoCo model."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def step_seconds(env: Any) -> float:
    """1 where the env has no clock."""
    dt = getattr(env, "dt", None)
    return float(dt) if isinstance(dt, int | float | np.number) else 1.0


def mujoco_state(env: Any) -> Any:
    """Its `MjModel` and `MjData`, or None."""
    # An env that has not imported MuJoCo cannot hold a model, and importing it takes time.
    mujoco = sys.modules.get("mujoco")
    model, data = getattr(env, "model", None), getattr(env, "data", None)
    return (model, data) if mujoco and isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData) else None


def mujoco_reader(envs: Sequence[Any]) -> Any:
    if not mujoco_state(envs[0]):
        return None
    from .mujoco_fields import MujocoReader

    return MujocoReader(list(map(mujoco_state, envs)))
