"""A run's way to its language model."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import Paused
from ..llm.calls import Calls
from ..llm.cost import Commons
from ..prompts import Templates
from ..task.settings import Task


@dataclass(frozen=True)
class Models:
    calls: Calls
    templates: Templates

    @contextmanager
    def threads(self, count: int) -> Iterator[Executor]:
        """For `count` blocking calls side by side. Submit them from one thread, in an order that timing cannot change.

        Files are read by a single thread, so that a replay gives the same reply to the same key every time.
        """
        executor = ThreadPoolExecutor(1 if self.calls.offline else max(count, 1))
        try:
            yield executor
        except Paused:
            # `manual` writes all its prompts before the run pauses.
            executor.shutdown(wait=self.calls.offline)
            raise
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


@contextmanager
def open_models(task: Task, folder: Path, commons: Commons | None = None) -> Iterator[Models]:
    """Calls are stored in `folder`."""
    with Calls(task.search.model or "builtin", folder, task.llm, task.search.max_usd, commons) as calls:
        yield Models(calls, templates_of(task))


def templates_of(task: Task) -> Templates:
    return Templates(Path(task.search.prompts) if task.search.prompts else None)
