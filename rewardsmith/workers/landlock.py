"""Landlock, the Linux facility with which a process gives up rights for itself and its children."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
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
