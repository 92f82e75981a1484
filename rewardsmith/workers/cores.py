"""How many cores this process may use, within its affinity and its container's quota."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores() -> int:
    """The cores that the affinity mask and the container's CPU quota leave, and at least one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, cpu_quota())))


def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest quota, in cores, of this process's control groups and their parents. Infinite if none."""
    return min(_quota(folder) for folder in _groups(root, membership))


def _groups(root: Path, membership: Path) -> Iterator[Path]:
    yield root
    for line in _read(membership).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(name.lstrip("/"))
            mount = root / "cpu" if controllers else root
            yield from (mount / part for part in (group, *group.parents))


def _quota(folder: Path) -> float:
    text = _read(folder / "cpu.max") or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
    match text.split():
        case [quota, period] if quota.isdigit() and period.isdigit():
            return int(quota) / int(period)
    return math.inf


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
