"""The worker's job behind `doctor`. That its imports work shows that training can."""

import importlib.util
import platform
from typing import Any

from ..workers.job import Context, job


@job("driver")
def report(context: Context) -> dict[str, Any]:
    import gymnasium
    import mujoco
    import numpy
    import stable_baselines3
    import torch

    versions = {
        package.__name__: package.__version__ for package in (numpy, gymnasium, mujoco, torch, stable_baselines3)
    }
    return {
        "versions": {"python": platform.python_version(), **versions},
        "batch": importlib.util.find_spec("mujoco.batch") is not None,
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }
