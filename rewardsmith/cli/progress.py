"""Progress on standard error: a bar in a terminal, and an occasional line anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ..search.progress import Listener
from .output import printable, say

LINE_SECONDS = 20


class _Clock:
    """Estimates the time left from the pace so far. Steps that a resume finds done take no time, and do not count."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None

    def left(self, done: float, total: float) -> str:
        now = time.monotonic()
        if self._last is None or now - self._last[0] < 1:
            self._last = (self._last[0] if self._last else now, done) if done else None
        elif done > self._last[1] and now - self._last[0] > 3:
            seconds = round((total - done) * (now - self._last[0]) / (done - self._last[1]))
            return f"about {seconds // 60}:{seconds % 60:02} left"
        return ""


class _Lines:
    def __init__(self) -> None:
        self._clock, self._printed = _Clock(), time.monotonic()

    def say(self, message: str) -> None:
        say(message)

    def progress(self, doing: str, done: float, total: float) -> None:
        left = self._clock.left(done, total)
        if left and time.monotonic() - self._printed > LINE_SECONDS:
            self._printed = time.monotonic()
            self.say(f"{doing}: {done / total:.0%} of all training done, {left}")


class _Bar:
    def __init__(self, bar: Any) -> None:
        self._bar, self._clock = bar, _Clock()
        self._task = bar.add_task("Starting", total=None, left="")

    def say(self, message: str) -> None:
        self._bar.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        self._bar.stop()
        yield
        self._bar.start()

    def progress(self, doing: str, done: float, total: float) -> None:
        left = self._clock.left(done, total)
        self._bar.update(self._task, description=doing, completed=done, total=total or None, left=left)


def bar_hidden(listener: Listener) -> AbstractContextManager[None]:
    """Take the bar away while a person types."""
    return listener.hidden() if isinstance(listener, _Bar) else nullcontext()


@contextmanager
def show_progress() -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.fields[left]}")
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        yield _Bar(bar)
