"""The GPUs of this machine, found without loading CUDA into the main process."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import cache

_COUNT_GPUS = """import ctypes, sys
cuda, count = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), ctypes.c_int(0)
print(0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value)"""
_START_SECONDS = 120


@cache
def cuda_gpus() -> list[str]:
    """Each GPU that CUDA sees, as `CUDA_VISIBLE_DEVICES` names it.

    This starts CUDA once outside the sandbox. On a headless host the first start makes /dev/nvidia-uvm through a
    setuid program, which a worker may not run.
    """
    count = 0
    with suppress(subprocess.SubprocessError):
        command = [sys.executable, "-I", "-c", _COUNT_GPUS]
        count = int(subprocess.run(command, capture_output=True, check=True, timeout=_START_SECONDS).stdout)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in visible.split(",")[:count]] if visible else list(map(str, range(count)))


def gpus_for(device: str) -> list[str]:
    """The GPUs that a task's `device` stands for: `cuda` is all of them, and any other name is one."""
    if device == "cpu":
        return []
    every = cuda_gpus() if device.startswith("cuda") else []
    if device == "cuda" and len(every) > 1:
        return [f"cuda:{index}" for index in range(len(every))]
    return ["cuda:0" if device == "cuda" else device]


def gpu_variables(device: str, gpu: str | None) -> dict[str, str]:
    """What makes `device` mean `gpu` in a worker, and in every library there."""
    if gpu and len(gpus_for(device)) > 1:
        return {"CUDA_VISIBLE_DEVICES": cuda_gpus()[int(gpu.removeprefix("cuda:"))]}
    return {}
