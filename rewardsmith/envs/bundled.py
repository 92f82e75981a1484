"""The tasks that ship with the package."""

from pathlib import Path


def bundled_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / "tasks").glob("*.toml"))}
