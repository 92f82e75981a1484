"""A working folder for code that reads by relative paths, and writes logs and checkpoints beside them.

It looks like the task's folder, but is the job's own. So the user's files stay as they are, and trainings that run
side by side never load one another's checkpoints. What is too much to copy is linked to, until it is written.
"""

import os
import shutil
import sys
import tempfile
import zipfile
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any

from ..runs.layout import HEADER
from ..task.secrets import is_binary, redacted

# What is copied at the start. Compiled code writes unseen, so only these files and folders are open to it.
_MOST_COPIED, _MOST_ENTRIES = 256 * 2**20, 5000
# For paths such as ../data.
_LEVELS_ABOVE = 2
# Run folders, virtual environments and conda's.
_MARKS_OF_NO_OUTPUT = (HEADER, "pyvenv.cfg", "conda-meta")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# Audit events that change their first argument or work within it, and those that change only the folders of these.
_ON_THE_PATH = {"shutil.rmtree", "sqlite3.connect", "os.chdir", "os.mkdir", "os.rmdir", "os.link"}
_ON_THE_PATH |= {"os.chmod", "os.chown", "os.truncate", "os.utime", "os.setxattr", "os.removexattr"}
_ON_ITS_FOLDER = {"os.remove": (0,), "os.rename": (0, 1), "os.link": (1,), "os.symlink": (1,)}


class _Copy:
    """`top` stands for `original`, some levels above the user's `folder`. The `shared` paths stay the real ones."""

    def __init__(self, folder: Path, writes: Collection[Path]) -> None:
        self.folder, self.original = folder, [folder, *folder.parents[:_LEVELS_ABOVE]][-1]
        self.top = Path(tempfile.mkdtemp()).resolve()
        self.inner = self.top / folder.relative_to(self.original)
        others = [path for path in writes if not folder.resolve().is_relative_to(path.resolve())]
        self._shared = {*others, *map(Path.resolve, others)}
        self._unwritten: set[tuple[Path, int]] = set()

    def fill(self) -> None:
        """A folder may take half of the entries that are left, and the smallest files are copied first."""
        self.inner.mkdir(parents=True, exist_ok=True)
        for above in self.folder.parents[:_LEVELS_ABOVE]:
            for entry in _entries(above)[:_MOST_ENTRIES]:
                self._link(entry)
        waiting, left, files = deque(_entries(self.folder)), _MOST_ENTRIES, []
        real = {*self._shared, *self.top.parents}
        while waiting:
            entry = waiting.popleft()
            with suppress(OSError):
                if entry.name.startswith(".") or entry.is_symlink() or entry in real:
                    self._link(entry)
                elif entry.is_file():
                    files.append((entry.stat().st_size, entry))
                elif entry.is_dir() and len(inside := _entries(entry)) <= left // 2 and _may_hold_output(inside):
                    self._place_of(entry).mkdir()
                    waiting += inside
                    left -= len(inside)
                else:
                    self._link(entry)
        total = 0
        for count, (size, file) in enumerate(sorted(files)):
            if (total := total + size) > _MOST_COPIED or count >= _MOST_ENTRIES:
                self._link(file)
            else:
                with suppress(OSError):
                    shutil.copy2(file, self._place_of(file))
        self._unwritten = _files(self.top)

    def make_private(self, path: Path) -> None:
        """Replace each link on the way to `path` that leads out of the copy."""
        for step in (*reversed(path.parents), path):
            if os.path.islink(step) and step.parent.resolve().is_relative_to(self.top):  # noqa: PTH114 - never raises
                target = Path(os.path.realpath(step))
                if not (target.is_relative_to(self.top) or self._is_shared(target)):
                    with in_use.set(copying=True):
                        self._replace(step.parent.resolve() / step.name, target)

    def keep(self, archive_path: Path) -> None:
        """Zip what was written, without the secrets in it."""
        if not (written := sorted(path for path, _ in _files(self.top) - self._unwritten)):
            return
        with zipfile.ZipFile(archive_path, "w", strict_timestamps=False) as archive:
            for path in written:
                name = Path(*("_parent" if p == ".." else p for p in Path(os.path.relpath(path, self.inner)).parts))
                with path.open("rb") as file:
                    if is_binary(head := file.read(2**16)):
                        archive.write(path, name)
                    else:
                        member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
                        archive.writestr(member, redacted(path.name, head + file.read()))

    def _replace(self, link: Path, target: Path) -> None:
        if target.is_dir():
            with suppress(FileNotFoundError, IsADirectoryError):  # A forked process may be doing the same.
                link.unlink()
            link.mkdir(exist_ok=True)
            for entry in _entries(target):
                with suppress(FileExistsError):
                    (link / entry.name).symlink_to(entry)
        elif target.is_file():
            link.unlink(missing_ok=True)
            shutil.copy2(target, link)
            self._unwritten.add((link, link.stat().st_mtime_ns))
        elif not target.exists():
            link.unlink(missing_ok=True)

    def _is_shared(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._shared))

    def _place_of(self, entry: Path) -> Path:
        return self.top / entry.relative_to(self.original)

    def _link(self, entry: Path) -> None:
        with suppress(OSError):
            self._place_of(entry).symlink_to(entry)


@dataclass
class _InUse:
    """`copying` opens files that the job does not use. `by_trainer`: the trainer's code is running, not the env's."""

    copy: _Copy | None = None
    copying: bool = False
    by_trainer: bool = False

    @contextmanager
    def set(self, **values: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


in_use = _InUse()


def original_of(path: str) -> str:
    """What an absolute path within the working copy stands for. Any other path is itself."""
    if (copy := in_use.copy) and path.startswith(top := f"{copy.top}{os.sep}"):
        return os.path.normpath(copy.original / path.removeprefix(top))
    return path


def is_in_copy(path: Path) -> bool:
    """Whether it is within the working copy, or within the folder that this is a copy of."""
    return (copy := in_use.copy) is not None and any(map(path.absolute().is_relative_to, (copy.top, copy.folder)))


@contextmanager
def working_copy(folder: Path, writes: Collection[Path], keep_as: Path) -> Iterator[None]:
    """Work in a copy of `folder`, in which `writes` are the real ones. What is written is zipped to `keep_as`."""
    copy = _Copy(folder, writes)
    try:
        with in_use.set(copying=True):
            copy.fill()
        _watch_writes()
        _watch_torch()
        with chdir(copy.inner), in_use.set(copy=copy):
            yield
        with in_use.set(copying=True):
            copy.keep(keep_as)
    finally:
        with in_use.set(copying=True):
            shutil.rmtree(copy.top, ignore_errors=True)


@cache
def _watch_writes() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if not in_use.copy:
            return
        if event == "import":
            _watch_torch()
        if event in _ON_THE_PATH or (event == "open" and arguments[2] & _WRITING):
            _before_writing(arguments[0])
        for at in _ON_ITS_FOLDER.get(event, ()):
            _before_writing(Path(os.fsdecode(arguments[at])).parent)

    sys.addaudithook(audit)


def _watch_torch() -> None:
    """`torch.save` opens its file in C, which raises no audit event."""
    names = getattr(sys.modules.get("torch"), "__dict__", {})
    if (save := names.get("save")) and not hasattr(save, "__wrapped__"):

        @wraps(save)
        def watched_save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
            _before_writing(f)
            return save(obj, f, *args, **kwargs)

        names["save"] = watched_save


def _before_writing(path: Any) -> None:
    if in_use.copy and isinstance(path, str | bytes | os.PathLike):
        in_use.copy.make_private(Path(os.fsdecode(path)))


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
