"""The `file.py:function` and `SUITE:ID` references in a task."""

import re

from .task import Task

PICKLED = ".pickle"
SUITES = ("isaaclab", "mjlab", "maniskill", "isaacgym")


def suite_of(task: Task) -> str | None:
    """The simulator that an env such as `mjlab:ID` names."""
    name, colon, _ = task.env.strip().partition(":")
    return name if colon and name in SUITES else None


def is_reference(text: str) -> bool:
    return re.fullmatch(r"[^\n]+\.py:\w+", text.strip()) is not None


def split_reference(text: str) -> tuple[str, str]:
    file, _, name = text.strip().rpartition(":")
    return file, name


def files_of(task: Task) -> list[str]:
    """The files that a task names, as it spells them."""
    measure = task.measure
    texts = [task.env, measure.success, measure.fail, measure.score, *task.episode.end_on]
    texts += [spec.source for spec in task.fields.values()]
    files = {split_reference(text)[0] for text in texts if text and is_reference(text)}
    return sorted(files | ({task.env} if task.env.endswith(PICKLED) else set()))
