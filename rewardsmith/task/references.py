"""What a task points at outside itself: `file.py:function`, and the files and variables in `env_kwargs`."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from .settings import SUITES, Task

PICKLED = ".pickle"
_SUITE = rf"(?:{'|'.join(SUITES)}):\s*"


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


def walk(value: Any) -> Iterator[Any]:
    """`env_kwargs` and everything within it, at any depth."""
    yield value
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from walk(inner)


def texts_in(env_kwargs: Any) -> list[str]:
    """Any of these may name a file."""
    return [value for value in walk(env_kwargs) if isinstance(value, str)]


def map_values(value: Any, change: Callable[[Any, tuple[str, ...]], Any], path: tuple[str, ...] = ()) -> Any:
    """`env_kwargs` with each value replaced by `change(value, keys that lead to it)`.

    A `{ from_env = "NAME" }` is one value. A tuple becomes a list, as it does on its way to a worker.
    """
    if isinstance(value, Mapping) and not is_variable(value):
        return {key: map_values(inner, change, (*path, str(key))) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [map_values(inner, change, (*path, str(at))) for at, inner in enumerate(value)]
    return change(value, path)


def is_variable(value: Any) -> bool:
    return isinstance(value, Mapping) and "from_env" in value


def map_references(task: Task, change: Callable[[str], str]) -> Task:
    """The task with each `file.py:function` in it replaced by `change(reference)`."""

    def changed(text: Any) -> Any:
        return change(text) if text and is_reference(text) else text

    measures = {name: changed(getattr(task.measure, name)) for name in ("success", "fail", "score")}
    return replace(
        task,
        env=changed(task.env),
        fields={name: replace(spec, source=changed(spec.source)) for name, spec in task.fields.items()},
        measure=replace(task.measure, **measures),
        episode=replace(task.episode, end_on=[changed(rule) for rule in task.episode.end_on]),
        train=replace(task.train, trainer=changed(task.train.trainer)),
        search=replace(task.search, confirm_with=changed(task.search.confirm_with)),
    )


def files_of(task: Task) -> list[str]:
    """The files that a task names, as it spells them."""
    measure = task.measure
    texts = [task.env, measure.success, measure.fail, measure.score, *task.episode.end_on]
    texts += [*(spec.source for spec in task.fields.values()), task.train.trainer, task.search.confirm_with]
    files = {split_reference(text)[0] for text in texts if text and is_reference(text)}
    return sorted(files | ({task.env} if task.env.endswith(PICKLED) else set()))
