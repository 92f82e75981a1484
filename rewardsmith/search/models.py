"""A run's way to its language model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..llm.calls import Calls
from ..llm.cost import Commons
from ..prompts import Templates
from ..task.settings import Task


@dataclass(frozen=True)
class Models:
    calls: Calls
    templates: Templates


@contextmanager
def open_models(task: Task, folder: Path, commons: Commons | None = None) -> Iterator[Models]:
    """Calls are stored in `folder`."""
    with Calls(task.search.model or "builtin", folder, task.llm, task.search.max_usd, commons) as calls:
        yield Models(calls, templates_of(task))


def templates_of(task: Task) -> Templates:
    return Templates(Path(task.search.prompts) if task.search.prompts else None)
