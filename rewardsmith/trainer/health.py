"""The worker's job behind `doctor`. That it can be imported shows that training can."""

import importlib.util
import platform
from typing import Any

import gymnasium
import mujoco
import numpy
import stable_baselines3
import torch

from ..workers.job import Context


def report(args: dict[str, Any], context: Context) -> dict[str, Any]:
    versions = {
        package.__name__: package.__version__ for package in (numpy, gymnasium, mujoco, torch, stable_baselines3)
    }
    return {
        "versions": {"python": platform.python_version(), **versions},
        "batch": importlib.util.find_spec("mujoco.batch") is not None,
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }
