"""Starting a task file for a user's own env."""

import os
import re
import time
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from ..critic.survey import SECONDS, survey
from ..data.description import Description, Survey, holdout_episodes
from ..data.metrics import measures
from ..designer.clauses import clause_lines
from ..designer.drafting import DraftedMeasures, ask_for_measures, read_draft
from ..designer.field_drafts import Offer, with_drafts
from ..designer.llm import template_values
from ..designer.scaffold import NO_GOAL, scaffold
from ..envs import bundled_tasks, read_bundled
from ..errors import InputError
from ..files import from_json, read_json, read_text, short_hash, write_bytes, write_json, write_text
from ..llm.calls import check_model
from ..search.context import open_models
from ..search.drafted_measures import sound_draft
from ..search.jobs import JobClient, temporary_jobs
from ..search.progress import Listener, Silent
from ..task.method import WITHOUT_CALLS
from ..task.references import files_of, is_reference, split_reference, with_file
from ..task.settings import Task
from ..task.taskfile import parse_task, read_toml
from ..workers.job import Job
from .inputs import StrPath, resolve

_NEWS_SECONDS = 4
_FEWEST_EPISODES, _SHORTEST_EPISODE = 8, 5


def init(
    env: str,
    *,
    out: StrPath = "task.toml",
    goal: str | None = None,
    model: str | None = None,
    source: bool | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    python: StrPath | None = None,
    listener: Listener | None = None,
) -> Path:
    """Write a commented task file for `env`, and return the file to look at next.

    With a `model`, that is `NAME.draft.toml`: a copy with the fields, measures and rules that the model drafted.
    `env` may then be a task file, whose chosen fields the model works from. With `source`, it reads the env's code.
    `python` is the interpreter that has the env's packages, if this one does not.
    If `env` names a bundled task, this writes a copy of that to edit, with its Python files beside it.
    """
    listener = listener or Silent()
    if source and not model:
        raise InputError("bad-flag", "--source lets a model read the env's code. Name a --model too, or leave it out.")
    if env.endswith(".toml"):
        if not model:
            raise InputError("bad-flag", f"{env} is a task file already. Name a --model to draft its measures.")
        return _draft(Path(env), model, source, listener)
    if env in bundled_tasks():
        if goal or model or env_kwargs or python:
            raise InputError("bad-flag", f"{env} is a bundled task, and is copied as it is. Give only --out.")
        return _copy_bundled(env, Path(out).resolve())
    path, kwargs = Path(out).resolve(), dict(env_kwargs or {})
    name = _seen_from(path.parent, env)
    if path.exists():
        if model and _is_for(path, name, goal, kwargs):
            listener.say(f"Going on from {path}.")
            return _draft(path, model, source, listener)
        again = f" To draft for it, run: rewardsmith init {path.name} --model {model}" if model else ""
        raise InputError("exists", f"{path} exists already. Choose another --out.{again}")
    given = {"env": env, "goal": goal or NO_GOAL, "env_kwargs": env_kwargs, "sandbox.python": python}
    with resolve(None, given) as resolved, temporary_jobs(task := resolved.task) as jobs:
        found = _survey(jobs, task, listener)
    write_text(path, scaffold(name, goal, found, kwargs, task.sandbox.python))
    return _draft(path, model, source, listener, found) if model else path


def _copy_bundled(name: str, path: Path) -> Path:
    source, data = bundled_tasks()[name], read_bundled(name)
    code = {file: (source.parent / file).read_bytes() for file in files_of(parse_task(data, source.parent, name))}
    beside = {path.parent / file: content for file, content in code.items()}
    differing = [copy for copy, content in beside.items() if copy.is_file() and copy.read_bytes() != content]
    for taken in [path] if path.exists() else differing:
        raise InputError("exists", f"{taken} exists already. Choose another --out.")
    for copy, content in beside.items():
        write_bytes(copy, content)
    goal = tomlkit.string(data["goal"], multiline=True)
    write_text(path, read_text(source, "task file") if source.stem == name else tomlkit.dumps(data | {"goal": goal}))
    return path


def _seen_from(folder: Path, env: str) -> str:
    if not is_reference(env):
        return env
    path = Path(split_reference(env)[0]).expanduser().resolve()
    return with_file(env, Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix())


def _is_for(path: Path, env: str, goal: str | None, env_kwargs: dict[str, Any]) -> bool:
    """Whether the same command could have written the task file."""
    data = read_toml(path, "task file")
    same_kwargs = data.get("env_kwargs", {}) == tomllib.loads(tomlkit.dumps(env_kwargs))
    return data.get("env") == env and goal in (None, data.get("goal")) and same_kwargs


def _begin(doing: str, listener: Listener) -> None:
    listener.say(f"{doing}.")
    listener.progress(doing, 0, 0)


def _survey(jobs: JobClient, task: Task, listener: Listener) -> Survey:
    _begin(f"Making the env, and playing it for {2 * SECONDS:g} s at most", listener)
    due = None

    def report(steps: float) -> None:
        nonlocal due
        if due and time.monotonic() > due:
            listener.say(f"Played {steps:,.0f} steps.")
        if not due or time.monotonic() > due:
            due = time.monotonic() + _NEWS_SECONDS

    return jobs.require("Looking at the env", Job(survey(task), jobs.paths.job("survey"), on_progress=report))


def _draft(path: Path, model: str, source: bool | None, listener: Listener, found: Survey | None = None) -> Path:
    text, target = read_text(path, "task file"), path.with_suffix(".draft.toml").resolve()
    with resolve(path, {"search.source": source}) as resolved, temporary_jobs(task := resolved.task) as jobs:
        model = check_model(model, task.llm, task.search.max_usd)
        if task.goal == NO_GOAL or model in WITHOUT_CALLS:
            raise InputError("bad-task", f"Drafting needs a language model, and a `goal` in {path}.")
        asked = [model, text, "source"] if task.search.source else [model, text]
        calls = Path("runs", "drafts", short_hash(repr(asked), 12)).resolve()
        # A reply that comes later is read against the survey that its prompt showed.
        if (stored := calls.with_suffix(".json")).exists() and not found:
            found = read_json(stored, parse=partial(from_json, Survey))
        found = found or _survey(jobs, task, listener)
        write_json(stored, asdict(found))
        _begin("Probing the env", listener)
        offer = Offer.of(env := _probe(jobs, task, found, "probe"), found)
        for warning in (warning for warning in env.warnings if "--source" in warning):
            listener.say(f"Warning: {warning}")

        def tried(reply: str, strict: bool) -> tuple[str, DraftedMeasures | None, Description]:
            """The task file with the model's drafts, and what the env shows under them."""
            fields = offer.read(reply)
            drafts = None if task.measure.defined else read_draft(reply, task, [*env.names, *fields], strict)
            filled = with_drafts(text, fields, drafts)
            _begin("Trying the draft in the env", listener)
            draft = parse_task(tomllib.loads(filled), path.parent, "The draft").updated("search", source=False)
            return filled, drafts, _try_draft(jobs, draft, found)

        with open_models(task, calls, model=model) as models:
            _begin(f"Asking {model}", listener)
            ask = partial(ask_for_measures, models.calls, env, models.templates, blank=offer.blank, offer=offer)
            filled, drafts, under = sound_draft(models, ask, tried, "The model could not draft a measure.")
    if target.exists() and read_text(target, "draft") != filled:
        raise InputError("exists", f"{target} exists already. Move it away, and run this again.")
    write_text(target, filled)
    if drafts:
        listener.say("\n".join(clause_lines(drafts.clauses)))
    if drafts and not under.task.probed.inherited:  # A brief probe's figures are not those of whole episodes.
        listener.say(f"Random play gets {measures(under.random)}; doing nothing gets {measures(under.idle)}.")
    return target


def _try_draft(jobs: JobClient, task: Task, found: Survey) -> Description:
    try:
        env = _probe(jobs, task, found, "draft")
    except InputError as error:
        # The message goes to the model, whose path may have led to text, such as a password.
        message = re.sub(r"(?s) gave .*, not (?=numbers|a dict)", " is not ", error.message)
        raise InputError(error.code, message) from None
    template_values(env)  # It refuses labels that do not fit their field.
    return env


def _probe(jobs: JobClient, task: Task, found: Survey, name: str) -> Description:
    """A probe with no exploration, and in a slow env with only as many and as long episodes as fit in the time."""
    task = task.updated("critic", explore_steps=0)
    horizon = task.horizon or task.episode.time_limit or (found.horizon if found.limit != "none" else None)
    task, steps = replace(task, horizon=horizon), int(SECONDS / max(found.step_seconds, 1e-9))
    # Half of the steps are random play, and half are idle.
    if not horizon or (episodes := steps // (2 * horizon)) >= holdout_episodes(task):
        return jobs.probe(task, name)
    length = min(horizon, max(steps // (2 * _FEWEST_EPISODES), _SHORTEST_EPISODE, task.measure.hold))
    brief = replace(task, horizon=length).updated("train", eval_episodes=max(episodes, _FEWEST_EPISODES))
    # As for a warm start, the wrappers' statistics and the policy's scaling are not measured.
    env = jobs.probe(brief.updated("probed", inherited=True), name)
    fields = [replace(f, lows=[horizon], highs=[horizon]) if f.field.name == "horizon" else f for f in env.fields]
    return replace(env, fields=fields, task=replace(env.task, horizon=horizon))
