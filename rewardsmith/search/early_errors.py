"""Refusing a user's reward or guide before the env is played in, which can take half a minute."""

from ..critic.probe import list_fields
from ..data.description import COMMON_FIELDS
from ..errors import Finding
from ..reward.names import unknown_fields
from ..reward.static_checks import text_errors, vet
from ..task.settings import Task, suite_of
from ..workers.job import Job
from .jobs import JobClient


def early_errors(jobs: JobClient, task: Task, source: str, entry: str = "reward") -> list[Finding]:
    """The faults in the text, for which no env is made, or else the fields that the env lacks.

    The env is asked only about names that the task does not define, and not if it is a suite, which is slow to open.
    The critic finds whatever passes here.
    """
    if findings := text_errors(source, entry):
        return findings
    defined = [*COMMON_FIELDS, "obs", *(name for name, spec in task.fields.items() if not spec.hidden)]
    if suite_of(task) or not unknown_fields(source, defined, entry):
        return []
    names = jobs.require("Probing the env", Job(list_fields(task), jobs.paths.scratch / "fields"))["names"]
    return vet(source, names, entry) or unknown_fields(source, names, entry)
