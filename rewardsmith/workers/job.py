"""A unit of work, as the main process describes it and as a worker sees it.

A job's function is declared with `@job(placement)`. Calling it runs nothing: it gives a `Call`, whose arguments mypy
has checked. A worker rebuilds the arguments from JSON by their annotations, and the caller the result.
"""

import copy
import dataclasses
import inspect
import json
import typing
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypeVar

from ..files import from_json, short_hash
from ..task.references import map_references, split_reference
from ..task.secrets import variables_in
from ..task.settings import SandboxSettings, Task

P = ParamSpec("P")
R = TypeVar("R")

# Where a job runs. `driver` is this machine, and `node` any of a cluster. `gpu` needs the task's device, here or on a
# node. `sim` opens the env on this machine: on the task's GPU if there is one here, and else on the CPU.
Placement = Literal["driver", "node", "gpu", "sim"]
# What a stored result holds besides that of the job's function.
BOOKKEEPING = ("cpu_seconds", "digest", "lost_episodes", "lost_to")
# The parts of a task that decide no job's result, or that change when a run is moved. The run guards the latter.
_NOT_DIGESTED = ("search", "llm", "sandbox", "secrets", "folder", "env", "env_kwargs", "variants")


@dataclass(frozen=True)
class Profile:
    """What a job's worker may do, and the folders that it imports from. It works in the first of them.

    `env` keeps different projects in different processes, and `secrets` are variables for the worker.
    """

    sandbox: SandboxSettings
    paths: tuple[str, ...] = ()
    env: str = ""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    device: str = "cpu"

    @classmethod
    def of(cls, task: Task) -> "Profile":
        variables = [*task.sandbox.variables, *(entry["from_env"] for entry in variables_in(task.all_kwargs))]
        secrets = task.secrets.values if task.secrets else {}
        sandbox = replace(task.sandbox, variables=variables)
        return cls(sandbox, (task.folder,), task.env.strip(), secrets, task.train.device)


@dataclass(frozen=True)
class Used:
    """The user's files that a job imported or `read`, those that it has `written`, and the `roots` of its imports.

    `absent` are those that their code looked for in vain. Of all these, the env had no use for those `for_trainer`.
    """

    read: list[str]
    written: list[str]
    roots: list[str]
    absent: list[str]
    for_trainer: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Shipment:
    """The user's `files` that a job needs on another machine, those `too_large` to send, and the `roots` of imports."""

    files: tuple[str, ...] = ()
    too_large: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call(Generic[R]):
    """The job function `name`, as "package.module:function", and its arguments as JSON."""

    name: str
    args: dict[str, Any]
    placement: Placement = "driver"
    digest: str = ""
    returns: Any = None

    def read(self, result: dict[str, Any]) -> R:
        """What the function returned, from the stored result."""
        return read_result(self.returns, result)

    def on_cpu(self) -> "Call[R]":
        """With the CPU in place of the task's device. Its digest stays."""
        args = copy.deepcopy(self.args)
        settings = (task_in(args) or {}).get("train", args)
        settings.update({"device": "cpu"} if "device" in settings else {})
        return replace(self, args=args)


def task_in(args: Mapping[str, Any]) -> dict[str, Any] | None:
    """The task in a job's arguments: on its own, or within the description of its env."""
    env = args.get("env")
    task = env.get("task") if isinstance(env, dict) else args.get("task")
    return task if isinstance(task, dict) else None


@dataclass(frozen=True)
class Job(Generic[R]):
    """A call, whose result and files end up in the folder `into`. It is not run if its result is there already.

    With no `profile`, it runs under the pool's own. `on_used` is called before the result is stored, and can refuse it
    by raising.
    """

    call: Call[R]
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

    A job that leaves its process unfit for another sets `retire`. Stepping an env and re-scoring episodes show that
    the job is alive; any other long work must call `heartbeat`. Any thread may `abort` the job with an error, which
    ends its process.
    """

    inputs: dict[str, Path]
    out: Path
    abort: Callable[[Exception], None] = lambda error: None
    retire: bool = field(default=False, init=False)


class JobFunction(Generic[P, R]):
    """A function that only workers run. It returns a dataclass or a dict."""

    def __init__(self, function: Callable[Concatenate[Context, P], R], placement: Placement) -> None:
        self.function, self.placement = function, placement
        self._hints = typing.get_type_hints(function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        named = dict(zip(list(inspect.signature(self.function).parameters)[1:], args, strict=False), **kwargs)
        name = f"{self.function.__module__}:{self.function.__name__}"
        digest = short_hash(json.dumps(named, default=_digested, sort_keys=True), 16)
        as_json = json.loads(json.dumps(named, default=asdict))
        return Call(name, as_json, self.placement, digest, self._hints.get("return"))

    def run(self, context: Context, args: dict[str, Any]) -> Any:
        function: Any = self.function
        result = function(context, **{name: from_json(self._hints.get(name, Any), arg) for name, arg in args.items()})
        return asdict(result) if dataclasses.is_dataclass(result) and not isinstance(result, type) else result


def read_result(kind: type[R], stored: dict[str, Any]) -> R:
    return from_json(kind, {key: value for key, value in stored.items() if key not in BOOKKEEPING})


def job(placement: Placement) -> Callable[[Callable[Concatenate[Context, P], R]], JobFunction[P, R]]:
    return lambda function: JobFunction(function, placement)


def _digested(value: Any) -> dict[str, Any]:
    """A dataclass's fields that are not at their defaults, so that a release can add one and keep stored results."""
    skipped: tuple[str, ...] = ()
    if isinstance(value, Task):
        value, skipped = map_references(value, lambda reference: split_reference(reference)[1]), _NOT_DIGESTED
        # Stored digests leave out what were the defaults. A run cannot change its learner or its steps.
        value = value.updated("train", steps="auto") if value.train.steps == 200_000 else value
        value = value.updated("train", algo="auto") if value.train.algo == "ppo" else value
    return {
        each.name: getattr(value, each.name)
        for each in dataclasses.fields(value)
        if each.name not in skipped and getattr(value, each.name) != _default(each)
    }


def _default(each: dataclasses.Field[Any]) -> Any:
    return each.default if each.default_factory is dataclasses.MISSING else each.default_factory()


class JobFailed(Exception):
    """A job stalled, ran out of memory or took its process with it."""

    def __init__(self, code: Literal["timeout", "memory", "died"], message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
