"""Simulators behind one protocol, the tasks that ship with the package, and the extras that those need."""

from pathlib import Path

_TASKS = Path(__file__).parent / "tasks"
ENTRY_POINTS = "rewardsmith.simulators"
# For each family of tasks, the module that it needs and the command that installs it.
EXTRAS = {
    "metaworld": ("metaworld", "pip install --no-deps metaworld==3.1.2"),
    "highway": ("highway_env", "pip install highway-env"),
    "craftax": ("craftax", "pip install craftax"),
    "minigrid": ("minigrid", "pip install minigrid"),
}


def bundled_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_TASKS.glob("*.toml"))}


def is_bundled(folder: Path) -> bool:
    """Whether it is the folder of our tasks, or the copy of that in a run or on a node."""
    return folder.parts[-3:] == _TASKS.parts[-3:]
