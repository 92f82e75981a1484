"""A search on a task with no measure: a model drafts them, and the user approves."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TypeVar

from ..data.metrics import measures
from ..designer.clauses import clause_lines
from ..designer.drafting import DraftedMeasures, ask_for_measures, read_draft
from ..errors import InputError, Paused
from ..files import read_text, short_hash, write_text
from ..runs.project import digest
from ..task.settings import Task
from .context import Models, SearchContext

T = TypeVar("T")


def probe_with_measures(context: SearchContext, task: Task, models: Models, approved: bool) -> None:
    """Probe the env under the task's measures. A run that a person judges by eye may do without any."""
    if task.measure.defined or context.run.header.get("by_eye"):
        context.probe(task, _probe_name(task) if task.measure.drafted else "probe")
    else:
        _approve_measures(context, task, models, approved)


def sound_draft(models: Models, ask: Callable[[int, str], str], tried: Callable[[str, bool], T], failure: str) -> T:
    """What `tried(reply, strict)` makes of the first reply that it takes.

    The last is not read strictly, so that sound measures are not lost over their list of clauses.
    """
    results: list[T] = []
    strict = iter([True] * models.repairs + [False])
    models.draft(ask, lambda reply: results.append(tried(reply, next(strict))), InputError("no-measure", failure))
    return results[0]


def _approve_measures(context: SearchContext, task: Task, models: Models, approved: bool) -> None:
    """Have a model draft measures, probe the env under them, and pause until they are approved."""
    run, path = context.run, context.run.paths.drafted_measures
    if not path.exists():
        context.probe(task, "probe-unmeasured")
        ask = partial(ask_for_measures, models.calls, context.jobs.env, models.templates)
        failure = "The model could not draft a measure. Write a [measure] in a task file."
        write_text(path, sound_draft(models, ask, partial(_try_measures, context, task), failure)[0])
    text, draft = _try_measures(context, task, read_text(path, "draft of the measures"), strict=False)
    env, account = context.jobs.env, "\n".join(clause_lines(draft.clauses))
    if not approved:
        kept = f"Your own `fail` stays: {task.measure.fail}\n" if task.measure.fail else ""
        raise Paused(
            "needs-approval",
            f"The task has no measure, so the model drafted these in {path}:\n\n{text.strip()}\n\n{account}\n\n{kept}"
            f"Random play gets {measures(env.random)}; doing nothing gets {measures(env.idle)}.\n"
            "Edit the file if need be, then resume with --yes to approve it.",
        )
    context.say(account)
    run.header["approved_draft"] = digest(path)
    run.header["task"]["rules"] = {name: asdict(rule) for name, rule in env.task.rules.items()}
    run.save_settings(measure=env.task.measure)


def _try_measures(context: SearchContext, task: Task, text: str, strict: bool) -> tuple[str, DraftedMeasures]:
    draft = read_draft(text, task, list(task.fields), strict)
    measured = draft.added_to(task)
    context.probe(measured, _probe_name(measured))
    return text, draft


def _probe_name(task: Task) -> str:
    """The folder of the probe under drafted measures. Each edit of them needs a new one."""
    rules = "".join(f"{name}{rule!r}" for name, rule in task.rules.items() if rule.drafted)
    return f"probe-{short_hash(repr(task.measure) + rules, 10)}"
