"""`isaacgym:TASK`: a task of IsaacGymEnvs. It needs Python 3.8, so it runs in a process of its own, in `bridge`."""

import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ....errors import InputError, suggest
from ....task.settings import Task
from ...device import Hosted, Moved, Shown, require_device
from ...loading import env_arguments
from .bridge.wire import Message, Refusal, Server
from .fields import find_fields, sources_of

_SETTINGS = ("python", "overrides", "sim_device")
# Our folder leaves the path again before Isaac Gym is imported, so that it shadows nothing.
_START = "import sys; sys.path[0] = sys.argv[1]; from bridge.session import main; del sys.path[0]; main()"


def open_sim(task: Task, id: str, num_envs: int) -> Hosted:
    return Hosted(Bridged(task, id, num_envs))


class Bridged:
    """The `DeviceSim` for the bridge. Its arrays pass through the host."""

    name = "isaacgym"

    def __init__(self, task: Task, id: str, num_envs: int) -> None:
        self.num_envs, self.device = num_envs, require_device(task.train.device)
        python, overrides, device = _settings(task)
        wanted = {"name": id, "count": num_envs, "device": device, "overrides": overrides, "sources": sources_of(task)}
        command = [str(python), "-B", "-u", "-c", _START, str(Path(__file__).parent)]
        try:
            self.server = Server("Isaac Gym", command, _variables(python))
        except Refusal as refusal:
            raise InputError(*refusal.args) from None
        with ExitStack() as failing:
            failing.callback(self.close)
            layout, _ = self._ask("open", task=wanted)
            failing.pop_all()
        self.dt: float = layout["dt"]
        self.time_limit: int | None = layout["time_limit"]
        self.observation_space: gym.Space = gym.spaces.Box(-np.inf, np.inf, (layout["obs"],))
        self.action_space: gym.Space = gym.spaces.Box(-1.0, 1.0, (layout["actions"],))
        self._found = find_fields(task, layout)
        self.fields = {field.name: field for field in self._found.values()}

    def select(self, names: Collection[str]) -> None:
        self._ask("select", paths=[path for path, field in self._found.items() if field.name in names])

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Shown:
        return self._moved("reset", {"ids": ids}, seeds=None if seeds is None else list(map(int, seeds))).shown

    def step(self, actions: torch.Tensor, live: np.ndarray | None) -> Moved:
        return self._moved("step", {"actions": actions.cpu().numpy()})

    def close(self) -> None:
        self.server.close()

    def _moved(self, do: str, arrays: dict[str, np.ndarray], **head: Any) -> Moved:
        rows = {path: torch.as_tensor(a, device=self.device) for path, a in self._ask(do, arrays, **head)[1].items()}
        obs, *ends = map(rows.pop, (" obs", " reward", " terminated", " truncated"))
        return Moved(Shown(obs, {self._found[path].name: value for path, value in rows.items()}), *ends)

    def _ask(self, do: str, arrays: dict[str, np.ndarray] | None = None, **head: Any) -> Message:
        try:
            return self.server.ask({"do": do, **head}, **arrays or {})
        except Refusal as refusal:
            raise InputError(*refusal.args) from None


def _settings(task: Task) -> tuple[Path, list[str], str]:
    given = env_arguments(task)
    for key in sorted(given.keys() - _SETTINGS):
        remedy = 'Settings of the task go in `overrides`, as in ["task.env.episodeLength=200"].'
        raise InputError("bad-task", f"Isaac Gym takes no `env_kwargs.{key}`. {suggest(key, _SETTINGS)} {remedy}")
    named, overrides = given.get("python"), given.get("overrides", [])
    python = shutil.which(str(Path(named).expanduser())) if isinstance(named, str) else None
    if not python:
        came = "is not set" if named is None else f"is `{named}`, which is no program"
        remedy = "Set it to the full path of the Python 3.8 that has Isaac Gym."
        raise InputError("no-python", f"`env_kwargs.python` {came}. {remedy}")
    if not (isinstance(overrides, list) and all(isinstance(override, str) for override in overrides)):
        raise InputError(
            "bad-task", f"`env_kwargs.overrides` is {overrides!r}, not a list of Hydra's `key=value` texts."
        )
    device = str(given.get("sim_device", task.train.device))
    kind, _, index = device.partition(":")
    if device != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise InputError(
            "no-device", f"Isaac Gym runs on `cpu` or `cuda:N`, not `{device}`. Set `env_kwargs.sim_device`."
        )
    return Path(python).absolute(), overrides, device if device == "cpu" else f"cuda:{index or 0}"


def _variables(python: Path) -> dict[str, str]:
    """Isaac Gym loads its interpreter's libpython, and builds an extension with its ninja."""
    ahead = {"PATH": python.parent, "LD_LIBRARY_PATH": python.parent.parent / "lib"}
    joined = {name: os.pathsep.join(filter(None, (str(path), os.environ.get(name)))) for name, path in ahead.items()}
    return {**os.environ, **joined}
