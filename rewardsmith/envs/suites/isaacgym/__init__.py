"""`isaacgym:TASK`: a task of IsaacGymEnvs. It needs Python 3.8, so it runs in a process of its own, in `bridge`."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ....errors import InputError, suggest
from ....task.field import Field, identifier
from ....task.references import is_reference
from ....task.settings import Task
from ...loading import env_arguments
from ...sim import Reading, Stepped
from ..base import RESERVED, axis_names, unique_name
from .bridge.wire import BridgeError, Server

_SETTINGS = ("python", "overrides", "sim_device")
# Our folder leaves the path again before Isaac Gym is imported, so that it shadows nothing.
_START = "import sys; sys.path[0] = sys.argv[1]; from bridge.session import main; del sys.path[0]; main()"
_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
# A word in a tensor's name and the size of its last axis, with what these mean by the simulator's conventions.
_CONVENTIONS = (
    (
        "state",
        (*_POSE, "vx", "vy", "vz", "wx", "wy", "wz"),
        "position from the env's origin, quaternion with w last, linear and angular velocity in world axes",
    ),
    ("pose", _POSE, "position and quaternion with w last"),
    ("rot|quat", ("x", "y", "z", "w"), "a quaternion with w last"),
    ("dof_state", ("position", "velocity"), "the position and velocity of each joint"),
)


def open_sim(task: Task, id: str, num_envs: int, device: torch.device) -> "IsaacGymSim":
    return IsaacGymSim(task, id, num_envs, device)


class IsaacGymLayout:
    """The description of a task whose bridge reported `layout`. The bridge knows each field by a path."""

    name = "isaacgym"

    def __init__(self, task: Task, layout: Mapping[str, Any], num_envs: int) -> None:
        self.num_envs, self.dt, self.time_limit = num_envs, layout["dt"], layout.get("time_limit")
        self.observation_space: gym.Space = gym.spaces.Box(-np.inf, np.inf, (layout["obs"],))
        self.action_space: gym.Space = gym.spaces.Box(-1.0, 1.0, (layout["actions"],))
        self._by_path = _find_fields(task, layout)
        self.fields = {field.name: field for field in self._by_path.values()}
        self.paths: list[str] = []

    def select(self, names: Collection[str]) -> None:
        self.paths = [path for path, field in self._by_path.items() if field.name in names]

    def stepped(self, arrays: Mapping[str, Any]) -> Stepped:
        """What the bridge's `arrays` say, whether they are NumPy's or torch's."""
        reading = Reading({"obs": arrays[" obs"]}, {self._by_path[path].name: arrays[path] for path in self.paths})
        return Stepped(reading, arrays[" reward"], arrays[" terminated"], arrays[" truncated"])


class IsaacGymSim(IsaacGymLayout):
    """The `DeviceSim` for the bridge. Its arrays pass through the host."""

    def __init__(self, task: Task, id: str, num_envs: int, device: torch.device) -> None:
        self.device = device
        python, overrides, sim_device = _settings(task)
        wanted = {
            "name": id,
            "count": num_envs,
            "device": sim_device,
            "overrides": overrides,
            "sources": _sources(task),
        }
        command = [str(python), "-B", "-u", "-c", _START, str(Path(__file__).parent)]
        with _as_input_error(), ExitStack() as on_failure:
            self.server = Server("Isaac Gym", command, _variables(python))
            on_failure.callback(self.close)
            super().__init__(task, self.server.ask({"do": "open", "task": wanted})[0], num_envs)
            on_failure.pop_all()

    def select(self, names: Collection[str]) -> None:
        super().select(names)
        self._ask({"do": "select", "paths": self.paths})

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        request = {"do": "reset", "seeds": None if seeds is None else list(map(int, seeds))}
        return self.stepped(self._ask(request, ids=ids)).reading

    def step(self, actions: torch.Tensor, live: np.ndarray | None = None) -> Stepped:
        return self.stepped(self._ask({"do": "step"}, actions=actions.cpu().numpy()))

    def close(self) -> None:
        self.server.close()

    def _ask(self, request: Mapping[str, Any], **arrays: np.ndarray) -> dict[str, torch.Tensor]:
        with _as_input_error():
            _, answer = self.server.ask(request, **arrays)
        return {path: torch.as_tensor(array, device=self.device) for path, array in answer.items()}


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except BridgeError as error:
        raise InputError(*error.args) from None


def _settings(task: Task) -> tuple[Path, list[str], str]:
    given = env_arguments(task)
    if key := min(given.keys() - _SETTINGS, default=None):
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


def _sources(task: Task) -> dict[str, str]:
    """The expression of each `from` field, for the bridge to work out."""
    own = {name: spec for name, spec in task.fields.items() if spec.source}
    for name, spec in own.items():
        if is_reference(spec.source or "") or spec.initial is not None or spec.max_items is not None:
            wanted = 'On Isaac Gym, `from` is an expression for all envs at once, such as "env.root_states[:, 2]"'
            raise InputError("bad-field", f"The field `{name}` has a function, `initial` or `max_items`. {wanted}.")
    return {name: spec.source or "" for name, spec in own.items()}


def _find_fields(task: Task, layout: Mapping[str, Any]) -> dict[str, Field]:
    """The field for each tensor in the bridge's `layout`. The task file's names come first, then public ones."""
    defined = {name for name, spec in task.fields.items() if spec.expr or spec.source}
    taken = {*RESERVED, *defined}
    fields = {}
    for path, tensor in sorted(layout["tensors"].items(), key=lambda entry: entry[0].startswith("_")):
        shape, kind = tuple(tensor["shape"]), tensor["dtype"]
        dtype = "float64" if "float" in kind else "bool" if "bool" in kind else "int64"
        if path.startswith("="):
            spec = task.fields[path[1:]]
            fields[path] = Field(path[1:], spec.about, shape, dtype, spec.unit, tuple(spec.labels), spec.hidden)
        else:
            about, labels = _meaning(path, shape, layout)
            fields[path] = Field(unique_name(identifier(path), taken), about, shape, dtype, labels=labels)
    return fields


def _meaning(path: str, shape: tuple[int, ...], layout: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    about = f"the task's `{path}`"
    if "dof" in path and shape == (len(layout["dofs"]),):
        return about, tuple(layout["dofs"])
    for word, kind in (("dof", "dofs"), ("root", "actors"), ("body|rb_|contact", "bodies")):
        if len(shape) == 2 and shape[0] == len(layout[kind]) and re.search(word, path):
            about += f" ({axis_names(layout[kind])})"
    for word, labels, meaning in _CONVENTIONS:
        if shape[-1:] == (len(labels),) and re.search(word, path):
            return f"{about}: {meaning}", labels
    return about, ()
