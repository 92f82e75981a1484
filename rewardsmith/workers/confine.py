"""The limits that a worker puts on itself before it runs any job."""

import ctypes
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
# The capabilities that root keeps: using other users' files (1 to 3), low ports (10) and pinned memory (14).
_KEPT_POWERS = sum(1 << number for number in (1, 2, 3, 10, 14))
_CAPABILITIES_VERSION = 0x20080522
_PR_SET_NO_NEW_PRIVS = 38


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
        _give_up_powers()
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


def _give_up_powers() -> None:
    """Root, as in most containers, could else raise its memory cap or read the main process's keys from /proc."""
    libc = ctypes.CDLL(None)
    # Landlock demands this, and it keeps a program that the worker starts from getting the powers back.
    libc.prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    # The effective, permitted and inheritable sets: their low halves, then their high ones.
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    libc.capset(header, (ctypes.c_uint32 * 6)(*(held & _KEPT_POWERS for held in sets[:3])))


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
