"""Workers for a command that keeps no run folder."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.task import Task
from ..runs.folder import RunFolder
from ..runs.project_files import current_task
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
    env, task = run.description(), current_task(run)
    with (
        tempfile.TemporaryDirectory(prefix="rewardsmith-") as folder,
        open_lab(task, Path(folder), Meter(Silent())) as lab,
    ):
        lab.adopt(replace(env, task=task.settled_as(env.task)), run.probe_folder)
        yield lab, Path(folder)
