"""Workers for a command that keeps no run folder."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.description import Description
from ..core.errors import InputError
from ..core.files import read_json
from ..core.task import Task
from ..runs.folder import RunFolder
from ..search.lab import Lab, open_lab
from ..search.progress import Meter, Silent
from .inputs import TaskLike, resolve


@contextmanager
def scratch_lab(task: TaskLike | None, settings: Mapping[str, Any]) -> Iterator[tuple[Lab, Path, Task]]:
    """A lab, its temporary folder, and the resolved task."""
    with (
        resolve(task, settings) as resolved,
        tempfile.TemporaryDirectory(prefix="rewardsmith-") as folder,
        open_lab(resolved.task, Path(folder), Meter(Silent())) as lab,
    ):
        yield lab, Path(folder), resolved.task


@contextmanager
def lab_beside(run: RunFolder) -> Iterator[tuple[Lab, Path]]:
    """A lab in a run's env, and its temporary folder. Another process may be working on the run."""
    probes = [run.path / (run.state.probe or "probe"), *sorted(run.path.glob("probe-*"))]
    if not (probe := next((folder for folder in probes if (folder / "result.json").is_file()), None)):
        raise InputError("not-begun", f"{run.path} has not probed its env yet. Resume it first, or wait a moment.")
    env = read_json(probe / "result.json", parse=lambda result: Description.from_dict(result["description"]))
    task = run.task()
    with (
        tempfile.TemporaryDirectory(prefix="rewardsmith-") as folder,
        open_lab(task, Path(folder), Meter(Silent())) as lab,
    ):
        lab.adopt(replace(env, task=task.settled_as(env.task)), probe)
        yield lab, Path(folder)
