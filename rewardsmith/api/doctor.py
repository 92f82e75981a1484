"""Checking the set-up, and saying how to mend each fault."""

import importlib.util
import platform
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from ..envs import ENTRY_POINTS, EXTRAS
from ..errors import RewardsmithError
from ..llm.provider import KEY_VARIABLES, find_endpoint, setting
from ..task.settings import SandboxSettings
from ..video.render import INSTALL_GL, find_backend
from ..workers.job import Context, Job, JobFailed, Profile, job
from ..workers.pool import Pool
from ..workers.sandbox import barriers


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


@dataclass(frozen=True)
class Check:
    """`absent` is something optional that is not there; `broken` stops a search."""

    name: str
    status: Literal["ok", "absent", "broken"]
    detail: str
    remedy: str = ""


@dataclass(frozen=True)
class Health:
    ok: bool
    checks: list[Check]


def doctor() -> Health:
    """Check the install, workers, GPU, keys, rendering and simulators. Nothing is sent anywhere."""
    with ThreadPoolExecutor() as beside:
        rendering = beside.submit(_rendering)
        checks = [*_in_a_worker(), _barriers(), *_keys(), rendering.result(), *_simulators()]
    return Health(all(check.status != "broken" for check in checks), checks)


def _in_a_worker() -> Iterator[Check]:
    with tempfile.TemporaryDirectory() as folder, Pool(None, Profile(SandboxSettings()), Path(folder)) as pool:
        try:
            found = pool.submit(Job(report(), Path(folder, "health"))).result()
        except (JobFailed, RewardsmithError) as error:
            cause = error.message.strip().splitlines()[-1]
            yield Check("install", "broken", f"a worker cannot train: {cause}", "In a clone, run: pip install .")
            return
    yield Check("install", "ok", ", ".join(f"{name} {version}" for name, version in found["versions"].items()))
    yield Check("workers", "ok", f"{pool.size}, one for each usable core")
    if found["batch"]:
        yield Check("mujoco.batch", "ok", "the fast adapter is available")
    else:
        yield Check("mujoco.batch", "absent", "MuJoCo tasks train more slowly", 'pip install "mujoco>=3.17"')
    if found["gpu"]:
        yield Check("GPU", "ok", found["gpu"])
    else:
        yield Check(
            "GPU", "absent", "torch sees none", "None is needed. For --device cuda, install a CUDA build of torch."
        )


def _barriers() -> Check:
    held = barriers()
    detail = f"limits a worker's {', '.join(name for name in held if held[name])}"
    if lacking := ", ".join(name for name in held if not held[name]):
        remedy = "A recent Linux with Landlock has them all. Otherwise run untrusted rewards in a container."
        return Check("barriers", "absent", f"{detail}, but not its {lacking}", remedy)
    return Check("barriers", "ok", detail)


def _keys() -> Iterator[Check]:
    for provider, variable in KEY_VARIABLES.items():
        if not setting(variable):
            yield Check(
                variable, "absent", "not set", f"Set it to use {provider}/NAME. `manual` and `builtin` need none."
            )
            continue
        try:
            yield Check(variable, "ok", f"set, for {find_endpoint(f'{provider}/any').address}; not tried")
        except RewardsmithError as error:
            yield Check(variable, "broken", "unusable", error.message)


def _rendering() -> Check:
    if backend := find_backend():
        return Check("rendering", "ok", f"MuJoCo renders with {backend}")
    return Check("rendering", "absent", "MuJoCo found no working OpenGL", f"{INSTALL_GL}. Only videos need it.")


def _simulators() -> Iterator[Check]:
    for name, (module, command) in EXTRAS.items():
        if importlib.util.find_spec(module):
            yield Check(name, "ok", "installed")
        else:
            yield Check(name, "absent", f"needed for the {name}-* tasks", command)
    if importlib.util.find_spec("mujoco_warp"):
        yield Check("mujoco-warp", "ok", "installed")
    else:
        yield Check("mujoco-warp", "absent", "needed to simulate MuJoCo tasks on a GPU", "pip install mujoco-warp")
    for point in entry_points(group=ENTRY_POINTS):
        yield Check(point.name, "ok", f"a simulator from {point.value}")
