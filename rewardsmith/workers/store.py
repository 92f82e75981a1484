"""Moving a job's files to their place, so that a result is either whole or absent."""

import errno
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ..core.errors import REDO, InputError, writing_to
from ..core.files import read_json, write_json

RESULT = "result.json"
_TRIAL_BYTES = 2**18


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
        file.write(bytes(_TRIAL_BYTES))


def _move(out: Path, into: Path) -> None:
    _flush(out)
    if not into.is_dir():
        out.rename(into)
        return
    # The folder may hold other files, which stay. The result goes last, as it marks the job as done.
    for path in sorted(out.iterdir(), key=lambda path: path.name == RESULT):
        target = into / path.name
        if target.is_dir():
            shutil.rmtree(target)
        path.replace(target)


def _flush(folder: Path) -> None:
    """After a power cut, a result must not point at empty files."""
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb+" if os.name == "nt" else "rb") as file:
                os.fsync(file.fileno())
