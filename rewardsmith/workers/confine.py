"""The limits that a worker puts on itself before it runs any job."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from . import landlock

# What GL, CUDA and ROCm drivers and ordinary programs open for writing.
_DEVICES = ("null", "zero", "full", "random", "urandom", "dri", "nvidia*", "kfd", "dxg", "udmabuf")
_SHARED_MEMORY = Path("/dev/shm")
# CUDA names its threads here, and does not start if it may not.
_OWN_THREADS = Path("/proc/self/task")


def barriers() -> dict[str, bool]:
    """Which limits on a worker this system can enforce. `network` stands for TCP."""
    offered = landlock.version()
    return {
        "secrets": True,
        "deadline": True,
        "memory": sys.platform == "linux",
        "writes": offered >= landlock.FILES_SINCE,
        "network": offered >= landlock.TCP_SINCE,
        "udp": offered >= landlock.UDP_SINCE,
        "signals": offered >= landlock.SCOPES_SINCE,
    }


def confine(writable: Sequence[Path], network: bool, memory_gb: float) -> None:
    """Limit this process for good. Call it before any thread starts."""
    _cap_memory(int(memory_gb * 2**30))
    if sys.platform == "linux":
        devices = [path for pattern in _DEVICES for path in Path("/dev").glob(pattern)]
        landlock.restrict([*writable, _SHARED_MEMORY], [*devices, _OWN_THREADS], network)


def die_with(lifeline: int) -> None:
    """Have the kernel kill this process group when the other end of the pipe `lifeline` closes.

    A watching thread cannot do that while C code holds the interpreter's lock.
    """
    if sys.platform == "linux":
        import fcntl

        os.set_inheritable(lifeline, False)
        with suppress(OSError):  # Some emulated kernels lack it; the watching thread remains.
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _cap_memory(limit: int) -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Not RLIMIT_AS: torch and GPU drivers reserve far more address space than they ever use.
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling != resource.RLIM_INFINITY:
            limit = min(limit, ceiling)
        with suppress(ValueError, OverflowError):  # macOS refuses most values.
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
