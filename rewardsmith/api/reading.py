"""Reading what is stored. Nothing here runs stored code, or imports anything slow."""

from pathlib import Path

from ..core.taskfile import read_toml
from ..envs.bundled import bundled_tasks
from ..exporter.package import write_export
from ..runs.folder import RunFolder
from ..runs.summary import RunSummary, summarise_run
from .inputs import StrPath


def show(run: StrPath) -> RunSummary:
    """The state of a run, finished or not."""
    return summarise_run(RunFolder(Path(run)))


def export(run: StrPath, candidate: str | None = None, *, out: StrPath) -> Path:
    """Write a candidate's reward, wrapper and policy into the folder `out`. By default, the run's best."""
    return write_export(RunFolder(Path(run)), candidate, Path(out).resolve())


def tasks() -> dict[str, str]:
    """The goal of each bundled task, by name."""
    return {name: read_toml(path, "task file")["goal"].strip() for name, path in bundled_tasks().items()}
