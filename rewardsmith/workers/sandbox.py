"""The limits that a worker puts on itself before it runs any job."""

import ctypes
import os
import signal
import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

# The system calls have these numbers on every common architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_MOVE = 1 << 13
_TRUNCATE = 1 << 14
_TCP = 0b0011
_UDP = 0b1100
_ABSTRACT_SOCKETS = 1 << 0
_SIGNALS = 1 << 1

# The first version of the interface that can deny each thing.
FILES_SINCE, MOVE_SINCE, TRUNCATE_SINCE, TCP_SINCE, SCOPES_SINCE, UDP_SINCE = 1, 2, 3, 4, 6, 10
# What GL, CUDA and ROCm drivers and ordinary programs open for writing.
_DEVICES = ("null", "zero", "full", "random", "urandom", "dri", "nvidia*", "kfd", "dxg", "udmabuf")
_SHARED_MEMORY = Path("/dev/shm")
# CUDA names its threads here, and does not start if it may not.
_OWN_THREADS, _PROC = Path("/proc/self/task"), Path("/proc")
# Through these, root could run programs outside the sandbox, or stop the machine.
_KERNEL_CONTROLS = ("/proc/sys/kernel/core_pattern", "/proc/sysrq-trigger")
_CLONE_NEWNS = 0x20000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 19
# The capabilities that root keeps: using other users' files (1 to 3), low ports (10) and pinned memory (14).
_KEPT_CAPABILITIES = sum(1 << number for number in (1, 2, 3, 10, 14))
_CAPABILITIES_VERSION = 0x20080522
_PR_SET_NO_NEW_PRIVS = 38


def version() -> int:
    """The version of Landlock's interface that this system offers, or 0."""
    if sys.platform != "linux":
        return 0
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(writable: Iterable[Path], write_only: Iterable[Path], network: bool) -> None:
    """Deny what this kernel can deny. It binds only the calling thread and those started later.

    Anything may be done beneath `writable`; beneath `write_only`, existing files may be written.
    The caller must have given up gaining privileges (`no_new_privs`).
    """
    offered = version()
    if not offered:
        return

    def since(first: int, rights: int) -> int:
        return rights if offered >= first else 0

    on_files = _WRITE_FILE | since(TRUNCATE_SINCE, _TRUNCATE)
    on_folders = on_files | _REMOVE_AND_MAKE | since(MOVE_SINCE, _MOVE)
    on_network = 0 if network else since(TCP_SINCE, _TCP) | since(UDP_SINCE, _UDP)
    scopes = since(SCOPES_SINCE, _SIGNALS if network else _SIGNALS | _ABSTRACT_SOCKETS)
    denied = struct.pack("=QQQ", on_folders, on_network, scopes)
    ruleset = _call(_CREATE_RULESET, denied, len(denied), 0)
    for path in writable:
        _allow(ruleset, path, on_folders if path.is_dir() else on_files)
    for path in write_only:
        _allow(ruleset, path, on_files)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    if sys.platform == "linux" and os.access(path, os.F_OK):
        # Left open: a rule holds for an inode, and /proc replaces those that nobody has open.
        handle = os.open(path, os.O_PATH)
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)


def _call(*words: int | bytes | None) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    result: int = libc.syscall(*(ctypes.c_long(word) if isinstance(word, int) else word for word in words))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"Landlock: {os.strerror(code)}")
    return result


def barriers() -> dict[str, bool]:
    """Which limits on a worker this system can enforce. `network` stands for TCP."""
    offered = version()
    return {
        "secrets": True,
        "deadline": True,
        "memory": sys.platform == "linux",
        "writes": offered >= FILES_SINCE,
        "network": offered >= TCP_SINCE,
        "udp": offered >= UDP_SINCE,
        "signals": offered >= SCOPES_SINCE,
    }


def confine(writable: Sequence[Path], network: bool, memory_gb: float, uses_gpu: bool = False) -> None:
    """Limit this process for good. Call it before any thread starts."""
    _cap_memory(int(memory_gb * 2**30))
    if sys.platform == "linux":
        # A rule names one process, and a child that starts CUDA has threads of its own.
        threads = _PROC if uses_gpu and _lock_kernel_controls() else _OWN_THREADS
        _drop_capabilities()
        devices = [path for pattern in _DEVICES for path in Path("/dev").glob(pattern)]
        restrict([*writable, _SHARED_MEMORY], [*devices, threads], network)


def _lock_kernel_controls() -> bool:
    """Whether nothing in /proc but the folders of processes can now be written.

    That holds for ordinary users and in containers. For root elsewhere, the rest is mounted read-only, which only
    this process and its children see.
    """

    def are_open() -> bool:
        return any(os.access(path, os.W_OK) for path in _KERNEL_CONTROLS)

    def mount(path: Path, flags: int) -> bool:
        return not libc.mount(bytes(path), bytes(path), None, ctypes.c_ulong(flags), None)

    libc = ctypes.CDLL(None)
    if not are_open():
        return True
    if libc.unshare(_CLONE_NEWNS) or not mount(Path("/"), _MS_REC | _MS_SLAVE):
        return False
    shared = [path for path in _PROC.iterdir() if not (path.name.isdecimal() or path.is_symlink())]
    locked = all(mount(path, _MS_BIND) and mount(path, _MS_BIND | _MS_REMOUNT | _MS_RDONLY) for path in shared)
    return locked and not are_open()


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


def _drop_capabilities() -> None:
    """Root, as in most containers, could else raise its memory cap or read the main process's keys from /proc."""
    libc = ctypes.CDLL(None)
    # Landlock demands this, and it keeps a program that the worker starts from getting them back.
    libc.prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    # The effective, permitted and inheritable sets: their low halves, then their high ones.
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    libc.capset(header, (ctypes.c_uint32 * 6)(*(held & _KEPT_CAPABILITIES for held in sets[:3])))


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
