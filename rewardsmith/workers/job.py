"""A unit of work, as the main process describes it and as a worker sees it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..core.task import SandboxSettings


@dataclass(frozen=True)
class Profile:
    """What a job's worker may do, and the folders that it imports from. Relative `writes` start from the first."""

    sandbox: SandboxSettings
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Job:
    """A call of `"package.module:function"` as `function(args, context) -> dict`, with JSON in and out.

    The result and the files that the function returns end up in the folder `into`. With no `profile`, it runs under
    the pool's own.
    """

    call: str
    args: dict[str, Any]
    into: Path
    inputs: dict[str, Path] = field(default_factory=dict)
    urgent: bool = False
    on_progress: Callable[[float], None] | None = None
    profile: Profile | None = None


@dataclass
class Context:
    """What a job's function is given: files to read, and an empty folder for files to return."""

    inputs: dict[str, Path]
    out: Path
    report: Callable[[float], None] | None = None
    interval: float = 0.2
    _next_beat: float = field(default=-math.inf, init=False, repr=False)

    def beat(self, progress: float = 0.0) -> None:
        """Say that the job is alive. At most one beat is sent each `interval`, so call it at every step."""
        now = time.monotonic()
        if now >= self._next_beat and self.report is not None:
            self._next_beat = now + self.interval
            self.report(float(progress))


class JobFailed(Exception):
    """A job stalled, ran out of memory or took its process with it."""

    def __init__(self, code: Literal["timeout", "memory", "died"], message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
