"""The adapter for MuJoCo Warp: the locomotion envs on a GPU, or on Warp's CPU device. It runs only when asked for."""

import importlib.util
import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from ..errors import InputError
from ..task.settings import Task
from . import mujoco_batch
from .device import Hosted, require_device
from .locomotion import rules_of

# Long enough for each robot to land, and too short for rounding to grow to the tolerance in most envs.
_TRIAL_SECONDS, _TRIAL_ENVS, _TRIAL_TOLERANCE = 0.4, 8, 0.01


def why_not(task: Task, make_env: Callable[[], gym.Env]) -> str | None:
    with closing(make_env()) as env:
        inner: Any = env.unwrapped
        if not rules_of(inner):
            return "it knows only Hopper-v5, Walker2d-v5, HalfCheetah-v5 and Ant-v5"
        if inner.model.nsensor or inner.model.na:
            return "its model has sensors, or actuators with a state"
    # The rules are the batch adapter's, and on MuJoCo they can be tried against the env exactly.
    return mujoco_batch.why_not(task, make_env) or _trial(task, make_env)


def open_sim(task: Task, make_env: Callable[[], gym.Env], num_envs: int) -> Hosted:
    if importlib.util.find_spec("mujoco_warp") is None:
        raise InputError("missing-extra", "--sim warp needs MuJoCo Warp. Install it with: pip install mujoco-warp")
    device = require_device(task.train.device)
    from .warp_sim import WarpSim

    return Hosted(WarpSim(make_env, num_envs, device))


def _trial(task: Task, make_env: Callable[[], gym.Env]) -> str | None:
    """Play on this device and on MuJoCo alike. It also compiles the kernels, before several workers need them."""
    ours, theirs = open_sim(task, make_env, _TRIAL_ENVS), mujoco_batch.open_sim(task, make_env, _TRIAL_ENVS)
    seeds, steps = range(_TRIAL_ENVS), math.ceil(_TRIAL_SECONDS / ours.dt)
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, _TRIAL_ENVS, *(ours.action_space.shape or ())))
    played = []
    for sim in (ours, theirs):
        sim.reset(np.array(seeds), seeds)
        played.append([sim.step(rows).reading.obs["obs"] for rows in actions])
    error = np.median(np.abs(np.subtract(played[0], played[1])).max(axis=(0, 2)))
    return None if error < _TRIAL_TOLERANCE else f"in a trial its observations were {error:.2g} away from MuJoCo's"
