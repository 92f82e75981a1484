"""A search on a task with no measure: a model drafts them, and the user approves."""

from dataclasses import replace
from functools import partial

from ..data.metrics import measures
from ..designer.drafting import ask_for_measures, read_measures
from ..errors import InputError, Paused
from ..files import read_text, short_hash, write_text
from ..runs.project import digest
from ..task.settings import Task
from ..task.taskfile import parse_task
from .context import Models, SearchContext


def probe_with_measures(context: SearchContext, task: Task, models: Models, approved: bool) -> None:
    """Probe the env under the task's measures. A run that a person judges by eye may do without any."""
    if task.measure.defined or context.run.header.get("by_eye"):
        context.probe(task, _probe_name(task.measure) if task.measure.drafted else "probe")
    else:
        _approve_measures(context, task, models, approved)


def _approve_measures(context: SearchContext, task: Task, models: Models, approved: bool) -> None:
    """Have a model draft measures, probe the env under them, and pause until they are approved."""
    path = context.run.paths.drafted_measures
    if not path.exists():
        context.probe(task, "probe-unmeasured")
        ask = partial(ask_for_measures, models.calls, context.jobs.env, models.templates)
        failure = InputError("no-measure", "The model could not draft a measure. Write a [measure] in a task file.")
        write_text(path, models.draft(ask, partial(_try_measures, context, task), failure))
    text = read_text(path, "draft of the measures")
    _try_measures(context, task, text)
    if not approved:
        env = context.jobs.env
        raise Paused(
            "needs-approval",
            f"The task has no measure, so the model drafted these in {path}:\n\n{text.strip()}\n\n"
            f"Random play gets {measures(env.random)}; doing nothing gets {measures(env.idle)}.\n"
            "Edit the file if need be, then resume with --yes to approve it.",
        )
    context.run.header["approved_draft"] = digest(path)
    context.run.save_settings(measure=context.task.measure)


def _try_measures(context: SearchContext, task: Task, text: str) -> None:
    table = read_measures(text, list(task.fields))
    table |= {"fail": task.measure.fail} if task.measure.fail else {}  # The user's own always counts.
    measure = parse_task({"goal": task.goal, "env": task.env, "measure": table}, context.run.path, "The draft").measure
    context.probe(replace(task, measure=measure), _probe_name(measure))


def _probe_name(measure: object) -> str:
    """The folder of the probe under drafted measures. Each edit of them needs a new one."""
    return f"probe-{short_hash(repr(measure), 10)}"
