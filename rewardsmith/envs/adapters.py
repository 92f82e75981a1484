"""The adapters that can stand in for a Gymnasium env: ours, and those that other packages add."""

import importlib
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Protocol

import gymnasium as gym

from ..core.errors import InputError, suggest
from ..core.task import Task
from .bundled import ENTRY_POINTS
from .loading import blame
from .sim import Sim

# Each of ours, and how the modules of the envs that it may know begin. Importing an adapter takes time.
# One that names none runs only when asked for.
_OURS: dict[str, tuple[str, tuple[str, ...]]] = {
    "batch": (".batch", ("gymnasium.envs.mujoco.", "_task_sawyer")),
    "jax": (".jax_batch", ("_task_survival",)),
    "warp": (".warp", ()),
    "processes": (".processes", ()),
}


class Adapter(Protocol):
    """A module or object that steps many copies of some envs at once. The env itself still serves exports."""

    def why_not(self, task: Task, make_env: Callable[[], gym.Env]) -> str | None:
        """None if it can stand in for this task's env, its `from` fields included; else the reason."""

    def open_sim(self, task: Task, make_env: Callable[[], gym.Env], num_envs: int) -> Sim: ...


def adapter_names() -> list[str]:
    return [*sorted(point.name for point in entry_points(group=ENTRY_POINTS)), *_OURS]


def load_adapter(name: str) -> Adapter:
    if name in _OURS:
        return importlib.import_module(_OURS[name][0], __package__)
    for point in entry_points(group=ENTRY_POINTS, name=name):
        try:
            return point.load()
        except Exception as error:
            raise blame("bad-simulator", f"Loading the simulator `{name}`", error) from None
    raise InputError(
        "bad-task", f"There is no simulator `{name}`. {suggest(name, ['auto', 'generic', *adapter_names()])}"
    )


def choose_adapter(task: Task, make_env: Callable[[], gym.Env], env: gym.Env) -> str:
    """The one that the task asks for; for `auto`, the first that can stand in for `env`, or else `generic`."""
    asked = task.train.sim
    if asked == "auto":
        module = type(env.unwrapped).__module__
        likely = (name for name in adapter_names() if name not in _OURS or module.startswith(_OURS[name][1]))
        return next((name for name in likely if load_adapter(name).why_not(task, make_env) is None), "generic")
    if asked != "generic" and (obstacle := load_adapter(asked).why_not(task, make_env)):
        raise InputError("bad-task", f"The {asked} adapter cannot run `{task.env}`: {obstacle}.")
    return asked
