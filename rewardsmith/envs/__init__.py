"""Simulators behind one protocol, the tasks that ship with the package, and the extras that those need."""

from copy import deepcopy
from functools import cache, reduce
from pathlib import Path
from typing import Any

from ..task.taskfile import merge_tables, read_toml

_TASKS = Path(__file__).parent / "tasks"
_METAWORLD = _TASKS / "metaworld.toml"
# By digest, the env files of earlier releases whose tasks today's file of that name plays just the same.
_EARLIER_FILES = {"8197db3d7908b24e605c1e316250d281a5cb69d6ce27323ade292761b3b925bd": "sawyer.py"}
ENTRY_POINTS = "rewardsmith.simulators"
# For each family of tasks, the module that it needs and the command that installs it.
EXTRAS = {
    "metaworld": ("metaworld", "pip install --no-deps metaworld==3.1.2"),
    "highway": ("highway_env", "pip install highway-env"),
    "craftax": ("craftax", "pip install craftax"),
    "minigrid": ("minigrid", "pip install minigrid"),
}


def bundled_tasks() -> dict[str, Path]:
    """The file that describes each task. Meta-World's share one, so use `read_bundled` to read a task."""
    files = {path.stem: path for path in _TASKS.glob("*.toml") if path != _METAWORLD}
    return dict(sorted((files | {f"metaworld-{name}": _METAWORLD for name in _metaworld()["tasks"]}).items()))


def read_bundled(name: str) -> dict[str, Any]:
    """A bundled task, laid out like a task file."""
    if not name.startswith("metaworld-"):
        return read_toml(_TASKS / f"{name}.toml", "task file")
    table, name = _metaworld(), name.removeprefix("metaworld-")
    own = dict(table["tasks"][name], env_kwargs={"name": name})
    own["goal"] = table["common"]["goal"].format(goal=own["goal"])
    parts = [table["parts"][part] for part in own.pop("with")]
    return deepcopy(reduce(merge_tables, [table["common"], own, *parts]))


@cache
def _metaworld() -> dict[str, Any]:
    return read_toml(_METAWORLD, "table of tasks")


def supersedes(path: Path, digest: str) -> bool:
    """Whether `path` is a bundled env file that can stand in for the earlier one with this SHA-256."""
    return _EARLIER_FILES.get(digest) == path.name and path.parent.resolve() == _TASKS.resolve()


def is_bundled(folder: Path) -> bool:
    """Whether it is the folder of our tasks, or the copy of that in a run or on a node."""
    return folder.parts[-3:] == _TASKS.parts[-3:]
