"""Starting a task file for a user's own env."""

import os
import tomllib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..critic.survey import survey
from ..designer.drafting import NO_GOAL, ask_for_measures, read_abouts, read_measures, scaffold, with_drafts
from ..errors import InputError
from ..files import read_text, short_hash, write_text
from ..llm.calls import check_model
from ..search.context import open_models
from ..search.jobs import temporary_jobs
from ..task.settings import is_reference, split_reference, with_file
from ..task.taskfile import overlay, parse_task
from ..workers.job import Job
from .inputs import StrPath, resolve


def init(
    env: str,
    *,
    out: StrPath = "task.toml",
    goal: str | None = None,
    model: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    python: StrPath | None = None,
) -> Path:
    """Write a commented task file for `env`, and return the file to look at next.

    With a `model`, that is `NAME.draft.toml`: a copy with the descriptions and measures that the model drafted.
    `env` may then be a task file, whose chosen fields the model works from.
    `python` is the interpreter that has the env's packages, if this one does not.
    """
    if env.endswith(".toml"):
        if not model:
            raise InputError("bad-flag", f"{env} is a task file already. Name a --model to draft its measures.")
        return _draft(Path(env), model)
    path = Path(out).resolve()
    if path.exists():
        again = f" To draft for it, run: rewardsmith init {path.name} --model {model}" if model else ""
        raise InputError("exists", f"{path} exists already. Choose another --out.{again}")
    given = {"env": env, "goal": goal or NO_GOAL, "env_kwargs": env_kwargs, "sandbox.python": python}
    with resolve(None, given) as resolved, temporary_jobs(task := resolved.task) as jobs:
        found = jobs.require("Looking at the env", Job(survey(task), jobs.paths.job("survey")))
        text = scaffold(_seen_from(path.parent, env), goal, found, env_kwargs or {}, task.sandbox.python)
    write_text(path, text)
    return _draft(path, model) if model else path


def _seen_from(folder: Path, env: str) -> str:
    if not is_reference(env):
        return env
    path = Path(split_reference(env)[0]).expanduser().resolve()
    return with_file(env, Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix())


def _draft(path: Path, model: str) -> Path:
    text, target = read_text(path, "task file"), path.with_suffix(".draft.toml").resolve()
    with resolve(path, {"critic.explore_steps": 0}) as resolved, temporary_jobs(task := resolved.task) as jobs:
        model = check_model(model, task.llm, task.search.max_usd)
        if task.goal == NO_GOAL or model == "builtin":
            raise InputError("bad-task", f"Drafting needs a language model, and a `goal` in {path}.")
        env = jobs.probe(task)
        blank = [name for name, spec in task.fields.items() if not spec.about and not spec.hidden]
        calls = Path("runs", "drafts", short_hash(repr([model, text]), 12)).resolve()

        def filled_in(reply: str) -> str:
            """The task file with the model's drafts, once the env has been probed under them."""
            measure = None if task.measure.defined else read_measures(reply, env.names)
            drafted = with_drafts(text, measure, read_abouts(reply))
            data = overlay(tomllib.loads(drafted), {"critic.explore_steps": 0})
            jobs.probe(parse_task(data, path.parent, "The draft"), "draft")
            return drafted

        with open_models(task, calls, model=model) as models:
            ask = partial(ask_for_measures, models.calls, env, models.templates, blank=blank)
            drafted = filled_in(
                models.draft(ask, filled_in, InputError("no-measure", "The model could not draft a measure."))
            )
    if target.exists() and read_text(target, "draft") != drafted:
        raise InputError("exists", f"{target} exists already. Move it away, and run this again.")
    write_text(target, drafted)
    return target
