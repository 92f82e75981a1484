"""Where a job's files are made, and how its result is stored in one step."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from ..errors import REDO, InputError, writing_to
from ..files import move, read_json, write_json
from ..runs.layout import RESULT

_TEST_WRITE_BYTES = 2**18


class Scratch:
    """A new folder under `parent`, which other pools may share. Those that killed pools left there are removed."""

    def __init__(self, parent: Path) -> None:
        while not self._claim(parent):
            pass
        if self._lock.is_locked:  # Without locks, nothing is swept.
            for folder in set(parent.glob("pool-*")) - {self.path}:
                _remove_if_abandoned(folder)

    def _claim(self, parent: Path) -> bool:
        """Make and lock a folder. False if another pool swept it in between, as it then looks abandoned."""
        with writing_to(parent):
            parent.mkdir(parents=True, exist_ok=True)
            self.path = Path(tempfile.mkdtemp(prefix="pool-", dir=parent))
        self._lock = _lock(self.path)
        try:
            self._lock.acquire()
        except (Timeout, FileNotFoundError):
            return False
        except (OSError, NotImplementedError):
            pass  # This file system has no locks.
        return self.path.is_dir()

    def remove(self) -> None:
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)
        with suppress(OSError):  # It stays if it holds anybody else's files.
            self.path.parent.rmdir()


def _lock(folder: Path) -> BaseFileLock:
    return FileLock(folder / "lock", blocking=False, thread_local=False)


def _remove_if_abandoned(folder: Path) -> None:
    if not folder.is_symlink():
        with suppress(OSError), _lock(folder):
            shutil.rmtree(folder, ignore_errors=True)


def stored(into: Path, digest: str = "") -> dict[str, Any] | None:
    """The result of a job that is already done, unless it was done with other arguments than those of `digest`."""
    try:
        result = read_json(into / RESULT)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError("unreadable", f"Cannot read {into / RESULT}: {error.strerror}.") from None
    if not isinstance(result, dict):
        raise InputError("corrupt", f"{into / RESULT} is damaged. {REDO}")
    # Runs before format 4 stored no digests.
    return None if digest and result.get("digest", digest) != digest else result


def store(result: dict[str, Any], out: Path, into: Path) -> None:
    """Add the result to the folder `out`, and move that to `into`."""
    with writing_to(into):
        write_json(out / RESULT, result)
        into.parent.mkdir(parents=True, exist_ok=True)
        try:
            _move(out, into)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # Only a move within one file system is atomic.
            with tempfile.TemporaryDirectory(prefix=f".{into.name}.", dir=into.parent) as staging:
                _move(shutil.copytree(out, Path(staging) / "out", symlinks=True), into)


def require_room(folder: Path) -> None:
    """Try a write, which also meets a quota."""
    with writing_to(folder), tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(_TEST_WRITE_BYTES))


def _move(out: Path, into: Path) -> None:
    _flush(out)
    if not into.is_dir():
        move(out, into)
        return
    # The folder may hold other files, which stay. The result goes last, as it marks the job as done.
    for path in sorted(out.iterdir(), key=lambda path: path.name == RESULT):
        target = into / path.name
        if target.is_dir():
            shutil.rmtree(target)
        move(path, target)


def _flush(folder: Path) -> None:
    """After a power cut, a result must not point at empty files."""
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb+" if os.name == "nt" else "rb") as file:
                os.fsync(file.fileno())
