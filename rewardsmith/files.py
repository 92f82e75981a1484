"""Reading people's text files and our own JSON, writing so that a crash never leaves half a file, and the cache.

What people write is validated by pydantic. `from_json` is for what we wrote, since workers and exports run without it.
"""

import dataclasses
import functools
import hashlib
import json
import os
import sys
import threading
import time
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from .errors import REDO, InputError

T = TypeVar("T")

_REPLACE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0, 3.0)
_hints = functools.cache(typing.get_type_hints)


def read_text(path: Path, what: str, limit: int = 1_000_000) -> str:
    """The text of a UTF-8 file of at most `limit` characters, without byte-order mark or carriage returns."""
    try:
        with path.open(encoding="utf-8-sig") as file:  # It may be a pipe, which has no size to check first.
            text = file.read(limit + 1)
    except UnicodeDecodeError:
        raise InputError("encoding", f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError("unreadable", f"Cannot read the {what} {path}: {error.strerror}.") from None
    if len(text) > limit:
        raise InputError("too-large", f"The {what} {path} is longer than the limit of {limit:,} characters.")
    return text


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` in one step, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Replace `target`. Windows refuses while anything has it open, such as a virus scanner, so there it waits."""
    for pause in _REPLACE_PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def keep_executable(source: Path, copy: Path) -> None:
    if executable := source.stat().st_mode & 0o111:
        copy.chmod(copy.stat().st_mode | executable)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path, remedy: str = REDO, parse: Callable[[Any], Any] = lambda data: data) -> Any:
    """One of our own JSON files, as `parse` reads it. `remedy` says what to do if it is damaged."""
    try:
        return parse(json.loads(path.read_bytes()))
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        raise InputError("corrupt", f"{path} is damaged ({type(error).__name__}: {error}). {remedy}") from None


def short_hash(content: str | bytes, digits: int) -> str:
    """The start of its SHA-256. Stored files are named by it, so it must never change."""
    return hashlib.sha256(content.encode(errors="replace") if isinstance(content, str) else content).hexdigest()[
        :digits
    ]


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("REWARDSMITH_CACHE") or user_cache_path("rewardsmith")).absolute()


def kernel_folder() -> Path | None:
    """The folder for Warp's compiled kernels, made if need be. None if it cannot be written."""
    folder = cache_folder() / "kernels"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def from_json(kind: type[T], data: Any) -> T:
    """The inverse of `dataclasses.asdict` and a trip through JSON. A missing field takes its default."""
    return typing.cast(T, _build(kind, data))


def _build(kind: Any, data: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if data is None:
        return None
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _build(_hints(kind).get(name), value) for name, value in data.items()})
    if origin in (types.UnionType, typing.Union) and inner[1:] == (types.NoneType,):
        return _build(inner[0], data)
    if origin in (list, Sequence):
        return [_build(inner[0], item) for item in data]
    if origin is tuple:
        return tuple(_build(inner[0], item) for item in data) if inner[1:] == (...,) else tuple(data)
    if origin in (dict, Mapping):
        return {key: _build(inner[1], value) for key, value in data.items()}
    return Path(data) if kind is Path else data
