"""Checking the set-up, and saying how to mend each fault."""

import importlib.util
import platform
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from ..envs import ENTRY_POINTS, EXTRAS
from ..errors import RewardsmithError
from ..llm.calls import Calls, check_model
from ..llm.endpoint import KEY_VARIABLES, URL_VARIABLES, find_endpoint, key_variable
from ..llm.provider import Message
from ..task.settings import LlmSettings, SandboxSettings
from ..video.render import INSTALL_GL, find_backend
from ..waiting import result_of
from ..workers.gpus import cuda_gpus
from ..workers.job import Context, Job, JobFailed, Profile, job
from ..workers.pool import Pool
from ..workers.sandbox import barriers
from .inputs import GPU_WORKER_GB

# With room for a model that reasons first.
_TINY_CALL = LlmSettings(max_output_tokens=256, retries=0, timeout=120)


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
        "warp_fault": _warp_fault() if torch.cuda.is_available() and importlib.util.find_spec("mujoco_warp") else None,
    }


def _warp_fault() -> str | None:
    from ..envs.device import require_device
    from ..envs.warp_sim import init_warp

    try:
        init_warp(require_device("cuda"))
    except RewardsmithError as error:
        return error.message
    return None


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


def doctor(model: str | None = None) -> Health:
    """Check the install, workers, GPU, keys, rendering and simulators. With `model`, also make one tiny call to it."""
    with ThreadPoolExecutor() as beside:
        rendering = beside.submit(_rendering)
        checks = [*_in_a_worker(), _barriers(), *_keys(), rendering.result(), *_simulators()]
    checks += [_model(model)] if model else []
    return Health(all(check.status != "broken" for check in checks), checks)


def _in_a_worker() -> Iterator[Check]:
    profile = (
        Profile(SandboxSettings(memory_gb=GPU_WORKER_GB), device="cuda") if cuda_gpus() else Profile(SandboxSettings())
    )
    with tempfile.TemporaryDirectory() as folder, Pool(None, profile, Path(folder)) as pool:
        try:
            found = result_of(pool.submit(Job(report(), Path(folder, "health"))))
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
    yield _warp(found["warp_fault"])


def _warp(fault: str | None) -> Check:
    if not importlib.util.find_spec("mujoco_warp"):
        return Check("mujoco-warp", "absent", "needed to simulate MuJoCo tasks on a GPU", "pip install mujoco-warp")
    if fault:
        return Check("mujoco-warp", "absent", "installed, but it cannot use the GPU", fault)
    return Check("mujoco-warp", "ok", "installed")


def _barriers() -> Check:
    held = barriers()
    detail = f"limits a worker's {', '.join(name for name in held if held[name])}"
    if lacking := ", ".join(name for name in held if not held[name]):
        remedy = "A recent Linux with Landlock has them all. Otherwise run untrusted rewards in a container."
        return Check("barriers", "absent", f"{detail}, but not its {lacking}", remedy)
    return Check("barriers", "ok", detail)


def _keys() -> Iterator[Check]:
    for provider, names in KEY_VARIABLES.items():
        if variable := key_variable(provider):
            try:
                yield Check(variable, "ok", f"set, for {find_endpoint(f'{provider}/any').address}")
            except RewardsmithError as error:
                yield Check(variable, "broken", "unusable", error.message)
        elif provider != "azure":
            remedy = f"Set it to use {provider}/NAME. `manual` and `builtin` need none."
            yield Check(names[0], "absent", "not set", remedy)


def _model(name: str) -> Check:
    try:
        model = check_model(name, _TINY_CALL, None)
        if model.partition("/")[0] not in URL_VARIABLES:
            return Check("model", "ok", f"{model} makes no calls, so none was tried")
        with tempfile.TemporaryDirectory() as folder, Calls(model, Path(folder), _TINY_CALL, None) as calls:
            reply = calls.reply("doctor", Message("user", "Answer with the one word OK."))
    except RewardsmithError as error:
        return Check(
            "model", "broken", f"{name} gave no reply", re.sub(r" (Then r|R)esume the run.*", "", error.message)
        )
    assert reply
    tokens = f"{reply.input_tokens or 'unknown'} tokens in and {reply.output_tokens or 'unknown'} out"
    if reply.usd is None:
        remedy = "For --max-usd, set `input_price` and `output_price` in [llm]."
        return Check("model", "ok", f"{model} answered, with {tokens}, at an unknown cost", remedy)
    return Check("model", "ok", f"{model} answered, with {tokens}, which cost ${reply.usd:.6f}")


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
    for point in entry_points(group=ENTRY_POINTS):
        yield Check(point.name, "ok", f"a simulator from {point.value}")
