"""Simulators that make whole batches of their own envs, named as `SUITE:ID`. There is no Gymnasium env for these.

A suite is a name in `task.settings.SUITES` and a module here of that name, with two functions:

- `open_sim(task, id, num_envs, device) -> DeviceSim` builds the suite's env, with the helpers below.
- `attach(task, env) -> HookedSim` takes over an env that exists. An export's `install(env)` calls it on the env of
  the suite's own training script.

An export carries its suite's module, which may therefore import only what `exporter.package` lists, and must import
its simulator inside functions. Callers keep one simulator open at a time, and no episode replays from its seed.
"""

import importlib.util
import sys
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ...errors import EnvLoadError, InputError, suggest
from ...status import heartbeat_while_busy
from ...task.settings import Task, suite_of
from ..device import NumpyAdapter, require_device
from ..loading import Loader, blame
from ..seeding import global_generators, rewound

# A registry refuses an id that it has already, so each file runs once in a process.
_REGISTERED: set[Path] = set()


def suite_module(task: Task) -> ModuleType:
    return importlib.import_module(f".{suite_of(task)}", __name__)


def open_suite(task: Task, num_envs: int) -> NumpyAdapter:
    suite, _, id = task.env.strip().partition(":")
    if task.train.sim not in ("auto", suite):
        raise InputError("bad-task", f"`{task.env}` runs only on {suite}, not on `{task.train.sim}`. Leave `sim` out.")
    with heartbeat_while_busy():
        device = require_device(task.train.device)
        try:
            # An env seeds the global generators as it is built, and the caller may be drawing from them.
            with rewound(global_generators()):
                sim = suite_module(task).open_sim(task, id.strip(), num_envs, device)
        except Exception as error:
            raise blame("env-error", f"Making the env `{task.env}`", error, kind=EnvLoadError) from None
    if "step" in task.probed.curriculum:
        hold_for_evaluation(sim, task.probed.curriculum)
    return NumpyAdapter(sim)


def hold_for_evaluation(sim: Any, curriculum: Mapping[str, int]) -> None:
    """While `sim` lasts: at the curriculum's `step`, with its envs spread evenly over the levels of terrain."""
    levels = np.arange(sim.num_envs) * curriculum["terrain_levels"] // sim.num_envs
    sim.held = ExitStack()
    sim.held.enter_context(sim.curriculum_held(curriculum["step"], levels))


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
