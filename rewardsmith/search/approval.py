"""Measures for a task that has none: a model drafts them, and a person approves."""

import hashlib
from dataclasses import replace

from ..data.metrics import measures
from ..designer.drafting import ask_for_measures, read_measures
from ..errors import InputError, Paused
from ..files import read_text, write_text
from ..runs.project import digest
from ..task.settings import Task
from ..task.taskfile import parse_task
from .bench import Bench
from .models import Models

DRAFT = "measures.toml"


def settle_task(bench: Bench, task: Task, models: Models, approved: bool) -> None:
    """Probe the env under the task's measures. A run that a person judges by eye may do without any."""
    if task.measure.defined or bench.run.header.get("by_eye"):
        bench.describe(task, probe_name(task.measure) if task.measure.drafted else "probe")
    else:
        _settle_measures(bench, task, models, approved)


def _settle_measures(bench: Bench, task: Task, models: Models, approved: bool) -> None:
    """Leave the bench on the task with its approved measures, or pause for approval."""
    path = bench.run.path / DRAFT
    if not path.exists():
        bench.describe(task, "probe-unmeasured")
        write_text(path, _draft(bench, task, models))
    text = read_text(path, "draft of the measures")
    _try(bench, task, text)
    if not approved:
        env = bench.lab.env
        raise Paused(
            "needs-approval",
            f"The task has no measure, so the model drafted these in {path}:\n\n{text.strip()}\n\n"
            f"Random play gets {measures(env.random)}; doing nothing gets {measures(env.idle)}.\n"
            "Edit the file if need be, then resume with --yes to approve it.",
        )
    bench.run.header["approved_draft"] = digest(path)
    bench.run.save_settings(measure=bench.task.measure)


def _draft(bench: Bench, task: Task, models: Models) -> str:
    env, problem = bench.lab.env, ""
    for attempt in range(task.search.repairs + 1):
        text = ask_for_measures(models.calls, env, models.templates, attempt, problem)
        try:
            _try(bench, task, text)
            return text
        except InputError as error:
            problem = error.message
    raise InputError("no-measure", f"The model could not draft a measure: {problem} Write a [measure] in a task file.")


def _try(bench: Bench, task: Task, text: str) -> None:
    table = read_measures(text, list(task.fields))
    table |= {"fail": task.measure.fail} if task.measure.fail else {}  # The user's own always counts.
    measure = parse_task({"goal": task.goal, "env": task.env, "measure": table}, bench.run.path, DRAFT).measure
    bench.describe(replace(task, measure=measure), probe_name(measure))


def probe_name(measure: object) -> str:
    """The folder of the probe under drafted measures. Each edit of them needs a new one."""
    return f"probe-{hashlib.sha256(repr(measure).encode()).hexdigest()[:10]}"
