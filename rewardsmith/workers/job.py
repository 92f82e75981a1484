"""A unit of work, as the main process describes it and as a worker sees it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..core.secrets import variables_in
from ..core.task import SandboxSettings, Task


@dataclass(frozen=True)
class Profile:
    """What a job's worker may do, and the folders that it imports from. It works in the first of them.

    `env` keeps different projects in different processes, and `secrets` are variables for the worker.
    """

    sandbox: SandboxSettings
    paths: tuple[str, ...] = ()
    env: str = ""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, task: Task) -> "Profile":
        variables = [*task.sandbox.variables, *(entry["from_env"] for entry in variables_in(task.env_kwargs))]
        secrets = task.secrets.values if task.secrets else {}
        return cls(replace(task.sandbox, variables=variables), (task.folder,), task.env.strip(), secrets)


@dataclass(frozen=True)
class Used:
    """The user's files that a job imported or `read`, those that it has `written`, and the `roots` of its imports.

    `absent` are those that their code looked for in vain.
    """

    read: list[str]
    written: list[str]
    roots: list[str]
    absent: list[str]


@dataclass(frozen=True)
class Shipment:
    """The user's `files` that a job needs on another machine, those `too_large` to send, and the `roots` of imports."""

    files: tuple[str, ...] = ()
    too_large: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """A call of `"package.module:function"` as `function(args, context) -> dict`, with JSON in and out.

    The result and the files that the function returns end up in the folder `into`. With no `profile`, it runs under
    the pool's own. `on_used` is called before the result is stored, and can refuse it by raising.
    """

    call: str
    args: dict[str, Any]
    into: Path
    inputs: dict[str, Path] = field(default_factory=dict)
    urgent: bool = False
    on_progress: Callable[[float], None] | None = None
    profile: Profile | None = None
    on_used: Callable[[Used], None] | None = None
    shipment: Shipment = Shipment()


@dataclass
class Context:
    """What a job's function is given: files to read, and an empty folder for files to return.

    A job that leaves its process unfit for another sets `retire`.
    """

    inputs: dict[str, Path]
    out: Path
    report: Callable[[float], None] | None = None
    interval: float = 0.2
    retire: bool = field(default=False, init=False)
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
