"""A working folder for code that reads by relative paths, and writes logs and checkpoints beside them.

It looks like the task's folder, but is the job's own. So the user's files stay as they are, and trainings that run
side by side never load one another's checkpoints.
"""

import os
import shutil
import tempfile
import zipfile
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..runs.layout import HEADER

# Beyond these limits, files and folders are linked to. They can then be read, and not written.
_LARGEST_COPIED, _MOST_COPIED, _MOST_ENTRIES = 16 * 2**20, 64 * 2**20, 2000
# For paths such as ../data.
_LEVELS_ABOVE = 2
# Run folders, virtual environments and conda's.
_MARKS_OF_NO_OUTPUT = (HEADER, "pyvenv.cfg", "conda-meta")


@dataclass
class _InUse:
    """The top of the copy and what it stands for. While it is `copying`, it opens files that the job does not use."""

    copy: str = ""
    original: str = ""
    copying: bool = False


in_use = _InUse()


def original_of(path: str) -> str:
    """What an absolute path within the working copy stands for. Any other path is itself."""
    if in_use.copy and path.startswith(in_use.copy + os.sep):
        return os.path.normpath(Path(in_use.original, path[len(in_use.copy) + 1 :]))
    return path


@contextmanager
def working_copy(folder: Path, writes: Collection[str], keep_as: Path | None = None) -> Iterator[None]:
    """Work in a copy of `folder`, in which `writes` are the real ones. What is written is zipped to `keep_as`."""
    top, copy = folder.parents[:_LEVELS_ABOVE][-1] if folder.parents else folder, Path(tempfile.mkdtemp()).resolve()
    inner = copy / folder.relative_to(top)
    try:
        in_use.copying = True
        inner.mkdir(parents=True, exist_ok=True)
        for above in folder.parents[:_LEVELS_ABOVE]:
            for entry in _entries(above)[:_MOST_ENTRIES]:
                with suppress(OSError):
                    (copy / entry.relative_to(top)).symlink_to(entry)
        _fill(inner, folder, {folder / Path(path).expanduser() for path in writes} | {*copy.parents})
        before = _files(copy)
        vars(in_use).update(copy=str(copy), original=str(top), copying=False)
        with chdir(inner):
            yield
        in_use.copying = True
        if keep_as and (written := sorted(path for path, _ in _files(copy) - before if path.is_relative_to(inner))):
            with zipfile.ZipFile(keep_as, "w", strict_timestamps=False) as archive:
                for path in written:
                    archive.write(path, path.relative_to(inner))
    finally:
        in_use.copying = True
        shutil.rmtree(copy, ignore_errors=True)
        vars(in_use).update(vars(_InUse()))


def _fill(copy: Path, folder: Path, linked: set[Path]) -> None:
    """The entries nearest to the top come first."""
    waiting, entries, size = deque(_entries(folder)), 0, 0
    while waiting:
        entry, entries = waiting.popleft(), entries + 1
        target = copy / entry.relative_to(folder)
        with suppress(OSError):
            if entries > _MOST_ENTRIES or entry in linked or entry.name.startswith(".") or entry.is_symlink():
                target.symlink_to(entry)
            elif entry.is_file() and (own := entry.stat().st_size) <= min(_LARGEST_COPIED, _MOST_COPIED - size):
                shutil.copy2(entry, target)
                size += own
            elif len(inside := _entries(entry)) <= _MOST_ENTRIES and entry.is_dir() and _may_hold_output(inside):
                target.mkdir()
                waiting += inside
            else:
                target.symlink_to(entry)


def _may_hold_output(entries: list[Path]) -> bool:
    return not any(entry.name in _MARKS_OF_NO_OUTPUT for entry in entries)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _files(folder: Path) -> set[tuple[Path, int]]:
    """Each with the time of its last change. No link is followed."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {(path, path.stat().st_mtime_ns) for path in paths if not path.is_symlink() and path.is_file()}
