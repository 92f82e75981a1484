"""Workers for a command that keeps no run folder."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.task import Task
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
