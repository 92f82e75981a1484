"""The `file.py:function` and `SUITE:ID` references in a task."""

import re
from collections.abc import Iterator
from typing import Any

from .task import Task

PICKLED = ".pickle"
SUITES = ("isaaclab", "mjlab", "maniskill", "isaacgym")
_SUITE = rf"(?:{'|'.join(SUITES)}):\s*"


def suite_of(task: Task) -> str | None:
    """The simulator that an env such as `mjlab:ID` names."""
    name, colon, _ = task.env.strip().partition(":")
    return name if colon and name in SUITES else None


def replays(task: Task) -> bool:
    """Whether a seed and the actions decide an episode. A suite's envs all draw from one random stream."""
    return suite_of(task) is None


def is_reference(text: str) -> bool:
    """Also true of `SUITE:file.py:ID`, where the file registers the id."""
    return re.fullmatch(rf"[^\n]+\.py:\w+|{_SUITE}[^\n]+\.py:[\w.-]+", text.strip()) is not None


def split_reference(text: str) -> tuple[str, str]:
    file, _, name = re.sub(f"^{_SUITE}", "", text.strip()).rpartition(":")
    return file, name


def with_file(text: str, file: object) -> str:
    """The reference `text`, pointed at another file."""
    suite = re.match(_SUITE, text.strip())
    return f"{suite[0] if suite else ''}{file}:{split_reference(text)[1]}"


def texts_in(value: Any) -> Iterator[str]:
    """Each text within `env_kwargs`, any of which may name a file."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)


def files_of(task: Task) -> list[str]:
    """The files that a task names, as it spells them."""
    measure = task.measure
    texts = [task.env, measure.success, measure.fail, measure.score, *task.episode.end_on]
    texts += [spec.source for spec in task.fields.values()]
    files = {split_reference(text)[0] for text in texts if text and is_reference(text)}
    return sorted(files | ({task.env} if task.env.endswith(PICKLED) else set()))
