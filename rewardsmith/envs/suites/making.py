"""The steps that suites share in building an env."""

import importlib
import importlib.util
import random
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core.errors import InputError, suggest
from ...core.task import Task
from ..loading import Loader

# A registry refuses an id that it has already, so each file runs once in a process.
_REGISTERED: set[Path] = set()


def require_package(package: str, task: Task) -> None:
    if importlib.util.find_spec(package) is None:
        raise InputError(
            "missing-package",
            f"`{task.env}` needs the package {package}, which {sys.executable} lacks. Install it in an environment "
            'of its own, and name that one\'s interpreter: `python = "PATH"` under [sandbox], or `init --python`.',
        )


def register(task: Task, id: str) -> str:
    """The bare id of `ID`, `file.py:ID` or `package:ID`, once that file or package has registered it."""
    where, _, id = id.rpartition(":")
    if where.endswith(".py"):
        loader = Loader(task)
        if (path := loader.path(where).resolve()) not in _REGISTERED:
            loader.module(path)
            _REGISTERED.add(path)
    elif where:
        importlib.import_module(where)
    return id


def require_known(id: str, known: Collection[str], suite: str) -> None:
    if id not in known:
        own = f"For a task of your own, name the file that registers it: `{suite}:file.py:{id}`."
        raise InputError("bad-task", f"{suite} has no task `{id}`. {suggest(id, known)} {own}")


def configure(config: Any, settings: Mapping[str, Any], path: str = "env_kwargs") -> None:
    """Write nested `settings` into a tree of config objects and dicts."""
    entries = config if isinstance(config, dict) else getattr(config, "__dict__", {})
    for key, value in settings.items():
        if key not in entries:
            raise InputError("bad-task", f"`{path}.{key}` is not in the env's config. {suggest(key, entries)}")
        if isinstance(value, Mapping):
            configure(entries[key], value, f"{path}.{key}")
        else:
            entries[key] = tuple(value) if isinstance(entries[key], tuple) and isinstance(value, list) else value


@contextmanager
def generators_kept(device: torch.device) -> Iterator[None]:
    """An env seeds the global generators as it is built, and the caller may be drawing from them."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
