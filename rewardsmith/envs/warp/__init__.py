"""The adapter for MuJoCo Warp: the locomotion envs on a GPU, or on Warp's CPU device. It runs only when asked for."""

import importlib.util
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym

from ...core.errors import InputError
from ...core.task import Task
from .. import batch
from ..device import Hosted, require_device
from ..locomotion import rules_of


def why_not(task: Task, make_env: Callable[[], gym.Env]) -> str | None:
    with closing(make_env()) as env:
        inner: Any = env.unwrapped
        if not rules_of(inner):
            return "it knows only Hopper-v5, Walker2d-v5, HalfCheetah-v5 and Ant-v5"
        if inner.model.nsensor or inner.model.na:
            return "its model has sensors, or actuators with a state"
    # The rules are the batch adapter's, and on MuJoCo they can be tried against the env exactly.
    return batch.why_not(task, make_env)


def open_sim(task: Task, make_env: Callable[[], gym.Env], num_envs: int) -> Hosted:
    if importlib.util.find_spec("mujoco_warp") is None:
        raise InputError("missing-extra", "--sim warp needs MuJoCo Warp. Install it with: pip install mujoco-warp")
    device = require_device(task.train.device)
    from .sim import WarpSim

    return Hosted(WarpSim(make_env, num_envs, device))
