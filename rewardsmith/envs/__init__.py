"""Simulators behind one protocol, the tasks that ship with the package, and the extras that those need."""

from pathlib import Path

ENTRY_POINTS = "rewardsmith.simulators"
# For each family of tasks, the module that it needs and the command that installs it.
EXTRAS = {
    "metaworld": ("metaworld", "pip install --no-deps metaworld==3.1.2"),
    "highway": ("highway_env", "pip install highway-env"),
    "craftax": ("craftax", "pip install craftax"),
    "minigrid": ("minigrid", "pip install minigrid"),
}


def bundled_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / "tasks").glob("*.toml"))}
