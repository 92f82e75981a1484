"""`port`: a model rewrites the env's own reward as a reward file, which is checked against it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.description import Description
from ..errors import InputError, writing_to
from ..files import short_hash, write_text
from ..llm.calls import check_model, default_model, split_model
from ..llm.offline import reply_folder
from ..search.context import open_models
from ..search.jobs import temporary_jobs
from ..search.port import Port, port_native
from ..search.progress import Listener, ProgressTracker, Silent
from ..task.method import WITHOUT_CALLS
from .inputs import StrPath, TaskLike, resolve

_NEEDS_SOURCE = "`port` shows the env's source code to a model. Add --source to allow that"


@dataclass(frozen=True)
class PortResult(Port):
    """The port, the file `out` that holds it, and the folder of the model's `calls`."""

    out: str
    calls: str


def port(
    task: TaskLike | None = None,
    *,
    out: StrPath,
    confirm: Callable[[str], bool] | None = None,
    listener: Listener | None = None,
    **settings: Any,
) -> PortResult:
    """Have a model rewrite the env's own reward as named terms, and write that to `out` once the two are equal.

    The model reads the env's code. That needs `source=True`, or else a yes from `confirm(question)`.
    """
    target, listener = Path(out), listener or Silent()
    _require_new(target)
    with resolve(task, settings) as resolved:
        given = resolved.task
        if not (given.search.source or confirm):
            raise InputError("needs-source", f"{_NEEDS_SOURCE}; `prompt TASK --source` shows the code.")
        name, why = (given.search.model, None) if given.search.model else default_model()
        if (model := check_model(name, given.llm, given.search.max_usd)) in WITHOUT_CALLS:
            raise InputError("no-model", "`port` needs a language model. Name a --model; `manual` needs no key.")
        listener.say(why or f"Using {model}.")
        with temporary_jobs(given) as jobs:
            jobs.progress = ProgressTracker(listener)
            jobs.progress.plan("Probing the env", 0)
            env = jobs.probe(given.updated("search", source=True))
            for warning in env.warnings:
                listener.say(f"Warning: {warning}")
            if env.source and not (given.search.source or (confirm and confirm(_question(env, model)))):
                raise InputError("needs-source", f"Nothing was sent. {_NEEDS_SOURCE}.")
            calls = Path("runs", "ports", _key(env, model)).resolve()
            with open_models(env.task, calls, model=model) as models:
                ported = port_native(jobs, models, calls)
    _require_new(target)
    with writing_to(target):
        write_text(target, ported.code)
    return PortResult(**vars(ported), out=str(target), calls=str(calls))


def _require_new(target: Path) -> None:
    if os.path.lexists(target):
        raise InputError("exists", f"{target} exists already. Choose another --out. No call is made twice.")


def _question(env: Description, model: str) -> str:
    modules = ", ".join(re.findall(r"(?m)^# Module (.+)$", env.source))
    return f"`port` needs to show {len(env.source):,} characters of the env's code, from {modules}. Send it to {model}?"


def _key(env: Description, model: str) -> str:
    """The same for the same question. Not of the prompt itself, whose example steps may depend on chance."""
    provider, rest = split_model(model)
    replies = (
        [path.read_bytes() for path in sorted(reply_folder(Path(rest)).glob("*.md"))] if provider == "replay" else []
    )
    task = env.task
    fields = [(name, spec.expr, spec.source, spec.about, spec.labels) for name, spec in task.fields.items()]
    # The values that follow the code include those of the state, which an env that ignores its seed draws anew.
    code = env.source.partition("# Values in")[0]
    what = [model, replies, code, env.names, fields, task.env_kwargs, task.horizon, task.episode, task.measure.success]
    return short_hash(repr([*what, Path(task.env).name, task.search.prompts]), 12)
