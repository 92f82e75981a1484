"""Reading a task from TOML or a dict, with a clear message for each thing that can be wrong in it."""

import ast
import dataclasses
import json
import math
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .errors import InputError, suggest
from .fields import identifier
from .files import read_text
from .references import is_reference
from .task import SECTIONS, FieldSpec, Task

MAX_BYTES = 1_000_000
# Other numbers must be above zero.
_MAY_BE_ZERO = {"seed", "repairs", "retries", "max_usd", "input_price", "output_price", "temperature", "entropy"}
_MAY_BE_NEGATIVE = {"log_std", "stop_at"}


def read_toml(path: Path, what: str) -> dict[str, Any]:
    text = read_text(path, what, MAX_BYTES)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        curly = any(mark in text for mark in "\u201c\u201d\u2018\u2019")
        hint = ' It has curly quotes; TOML needs straight ones (").' if curly else ""
        raise InputError("bad-task", f"The {what} {path} is not valid TOML: {error}.{hint}") from None
    except RecursionError:
        raise InputError("too-large", f"The {what} {path} is nested too deeply.") from None


def overlay(base: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `settings` on top. A key may be dotted (`train.steps`); tables merge, and None changes nothing."""
    merged = dict(base)
    for key, value in settings.items():
        head, _, rest = key.partition(".")
        if value is None:
            continue
        if rest or isinstance(value, Mapping):
            below = merged.get(head)
            merged[head] = overlay(below if isinstance(below, Mapping) else {}, {rest: value} if rest else value)
        else:
            merged[key] = value
    return merged


def parse_task(data: Mapping[str, Any], folder: Path, origin: str) -> Task:
    """The task that `data` describes. `origin` names it in messages."""
    from pydantic import TypeAdapter, ValidationError

    problems = list(_unknown_keys(data))
    if not problems:
        try:
            task = TypeAdapter(Task).validate_python({**_normalised(data), "folder": str(folder.resolve())})
            problems = [*_number_problems(task, data), *_code_problems(task)]
        except ValidationError as error:
            problems = [_describe(problem) for problem in error.errors()]
    if problems:
        raise InputError("bad-task", f"{origin}: " + " ".join(problems[:5]))
    return task


def _keys(kind: Any) -> set[str]:
    return {{"source": "from"}.get(f.name, f.name) for f in dataclasses.fields(kind)} - {"folder"}


def _unknown_keys(data: Mapping[str, Any]) -> Iterator[str]:
    fields = data.get("fields")
    tables = [("", data, Task), *((f"{name}.", data.get(name), kind) for name, kind in SECTIONS.items())]
    if isinstance(fields, Mapping):
        tables += [(f"fields.{name}.", spec, FieldSpec) for name, spec in fields.items()]
    homes = {key: f"under [{name}]" for name, kind in SECTIONS.items() for key in _keys(kind)}
    homes.update(dict.fromkeys(("goal", "env", "horizon"), "at the top, before any [table]"))
    for prefix, table, kind in tables:
        for key in table if isinstance(table, Mapping) else ():
            if key not in _keys(kind):
                hint = f"It belongs {homes[key]}." if key in homes else suggest(key, _keys(kind))
                yield f"`{prefix}{key}` is not a setting. {hint}"


def _normalised(data: Mapping[str, Any]) -> dict[str, Any]:
    """Short forms spelt out: a field given as just an expression, and one name in place of a list."""
    full = dict(data)
    if isinstance(data.get("fields"), Mapping):
        specs = {name: {"expr": spec} if isinstance(spec, str) else spec for name, spec in data["fields"].items()}
        full["fields"] = {
            name: {"source" if k == "from" else k: v for k, v in spec.items()} if isinstance(spec, Mapping) else spec
            for name, spec in specs.items()
        }
    for table, key in (("episode", "end_on"), ("train", "observe"), ("sandbox", "writes")):
        if isinstance(data.get(table), Mapping) and isinstance(data[table].get(key), str):
            full[table] = {**data[table], key: [data[table][key]]}
    return full


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join("from" if part == "source" else str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"`{key}` is missing."
    wanted = "should be a table" if problem["type"] == "dataclass_type" else problem["msg"].removeprefix("Input ")
    return f"`{key}` is {problem['input']!r:.80} but {wanted}."


def _number_problems(task: Task, data: Mapping[str, Any]) -> Iterator[str]:
    tables = [("", {"horizon": task.horizon}, data)]
    tables += [(f"{name}.", vars(getattr(task, name)), data.get(name, {})) for name in SECTIONS]
    for prefix, table, written in tables:
        for key, setting in table.items():
            for value in setting if isinstance(setting, list) else [setting]:
                if type(value) not in (int, float):
                    continue
                if isinstance(written.get(key), bool) or not math.isfinite(value):
                    yield f"`{prefix}{key}` is {written[key]} but should be a number."
                elif key not in _MAY_BE_NEGATIVE and (value < 0 or (value == 0 and key not in _MAY_BE_ZERO)):
                    wanted = "0 or more" if key in _MAY_BE_ZERO else "above 0"
                    yield f"`{prefix}{key}` is {value} but should be {wanted}."
    for key, value in (("train.gamma", task.train.gamma), ("search.keep", task.search.keep)):
        if value > 1:
            yield f"`{key}` is {value} but should be at most 1."
    if task.measure.success and (task.search.stop_at or 0) > 1:
        yield f"`search.stop_at` is {task.search.stop_at} but is a success rate, at most 1."
    if task.search.cuts != sorted(set(task.search.cuts)) or any(cut >= 1 for cut in task.search.cuts):
        yield f"`search.cuts` is {task.search.cuts} but should be rising shares of the budget, below 1."


def _code_problems(task: Task) -> Iterator[str]:
    for key in ("goal", "env"):
        if not getattr(task, key).strip():
            yield f"`{key}` is empty."
    try:
        json.dumps([task.env_kwargs, [spec.initial for spec in task.fields.values()]])
    except TypeError as error:
        yield f"`env_kwargs` and `initial` hold only numbers, text, lists and tables ({error})."
    code = {f"measure.{name}": getattr(task.measure, name) for name in ("success", "fail", "score")}
    for name, spec in task.fields.items():
        if name != identifier(name):
            yield f"The field name `{name}` cannot follow `s.`; call it `{identifier(name)}`."
        if (spec.expr is None) == (spec.source is None):
            yield f"`fields.{name}` needs exactly one of `expr` and `from`."
        if spec.expr and is_reference(spec.expr):
            yield f"`fields.{name}.expr` names a function; use `from` for that."
        code[f"fields.{name}"] = spec.expr or spec.source
    for number, rule in enumerate(task.episode.end_on):
        if rule in ("success", "fail") and not getattr(task.measure, rule):
            yield f"`episode.end_on` names `{rule}`, but there is no `measure.{rule}`."
        code[f"episode.end_on.{number}"] = rule
    for key, text in code.items():
        if text is not None and not is_reference(text):
            try:
                ast.parse(f"({text}\n)" if text.strip() else "", mode="eval")
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                yield f"`{key}` is not a Python expression or `file.py:function`: {getattr(error, 'msg', error)}."
