"""Reading a task from TOML or a dict, with a clear message for each thing that can be wrong in it."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .errors import InputError, suggest
from .fields import identifier
from .files import read_text
from .parts import combination_problems
from .references import is_reference
from .syntax import why_no_expression
from .task import SECTIONS, FieldSpec, Task
from .tomltext import parse_toml

_MOST_PROBLEMS = 5
# Other numbers must be above zero.
_MAY_BE_ZERO = {
    "seed",
    "repairs",
    "reviews",
    "tune",
    "retrials",
    "clips",
    "examples",
    "explore_steps",
    "retries",
    "max_usd",
    "input_price",
    "output_price",
    "temperature",
    "entropy",
}
_MAY_BE_NEGATIVE = {"log_std", "stop_at"}
# Counts end up in int64 arrays.
_LARGEST = 2**63
_LISTS = ("episode.end_on", "train.observe", "sandbox.writes", "sandbox.variables", "parts.feedback")
_TOP_KEYS = ("goal", "env", "horizon")


def read_toml(path: Path, what: str) -> dict[str, Any]:
    return parse_toml(read_text(path, what), f"The {what} {path}", "bad-task")


def overlay(base: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `settings` on top. A key may be dotted (`train.steps`); tables merge, and None changes nothing.

    The keys inside `env_kwargs` are the env's own, so there a dot and None are taken as they are.
    """
    merged = dict(base)
    for key, value in settings.items():
        head, _, rest = key.partition(".")
        if value is None:
            continue
        if key == "env_kwargs":
            merged[key] = _merged(merged.get(key), value)
        elif rest or isinstance(value, Mapping):
            below = merged.get(head)
            merged[head] = overlay(below if isinstance(below, Mapping) else {}, {rest: value} if rest else value)
        else:
            merged[key] = value
    return merged


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, Mapping) and isinstance(above, Mapping)):
        return above
    return {**below, **{key: _merged(below.get(key), value) for key, value in above.items()}}


def parse_task(data: Mapping[str, Any], folder: Path, origin: str) -> Task:
    """The task that `data` describes. `origin` names it in messages."""
    from pydantic import ValidationError

    problems = list(islice(_unknown_keys(data), _MOST_PROBLEMS))
    if not problems:
        try:
            task = _validator().validate_python({**_normalised(data), "folder": str(folder.resolve())})
            found = chain(
                _number_problems(task, data),
                _field_problems(task),
                _rule_problems(task),
                _code_problems(task),
                combination_problems(task),
            )
        except ValidationError as error:
            found = chain(map(_describe, error.errors()))
        problems = list(islice(found, _MOST_PROBLEMS))
    if problems:
        raise InputError("bad-task", f"{origin}: " + " ".join(problem[:500] for problem in problems))
    if python := task.sandbox.python:
        # Not resolved: a virtual environment's interpreter is a link to one without its packages.
        whole = str(Path(task.folder, Path(python).expanduser()))
        task = dataclasses.replace(task, sandbox=dataclasses.replace(task.sandbox, python=whole))
    return task


@cache
def _validator() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Task)


@cache
def _keys(kind: Any) -> set[str]:
    return {{"source": "from"}.get(f.name, f.name) for f in dataclasses.fields(kind)} - {"folder", "probed", "secrets"}


def home_of(key: str) -> str | None:
    """The table that has a setting of this name."""
    return next((name for name, kind in SECTIONS.items() if key in _keys(kind)), None)


def _unknown_keys(data: Mapping[str, Any]) -> Iterator[str]:
    fields = data.get("fields")
    tables = [("", data, Task), *((f"{name}.", data.get(name), kind) for name, kind in SECTIONS.items())]
    if isinstance(fields, Mapping):
        tables += [(f"fields.{name}.", spec, FieldSpec) for name, spec in fields.items()]
    homes = {key: f"under [{home_of(key)}]" for kind in SECTIONS.values() for key in _keys(kind)}
    homes.update(dict.fromkeys(_TOP_KEYS, "at the top, before any [table]"))
    for name, spec in fields.items() if isinstance(fields, Mapping) else ():
        if name in homes and isinstance(spec, int | float):
            yield f"`fields.{name}` is {spec}, not a field. It belongs {homes[name]}."
    for prefix, table, kind in tables:
        for key in table if isinstance(table, Mapping) else ():
            if key not in _keys(kind):
                hint = f"It belongs {homes[key]}." if key in homes else suggest(str(key).lower(), _keys(kind))
                yield f"`{prefix}{key!s:.80}` is not a setting. {hint}"


def _normalised(data: Mapping[str, Any]) -> dict[str, Any]:
    """Short forms spelt out: a field given as just an expression, and one name in place of a list."""
    full = dict(data)
    if isinstance(data.get("fields"), Mapping):
        specs = {name: {"expr": spec} if isinstance(spec, str) else spec for name, spec in data["fields"].items()}
        full["fields"] = {
            name: {"source" if k == "from" else k: v for k, v in spec.items()} if isinstance(spec, Mapping) else spec
            for name, spec in specs.items()
        }
    for table, key in (name.split(".") for name in _LISTS):
        if isinstance(data.get(table), Mapping) and isinstance(data[table].get(key), str):
            full[table] = {**data[table], key: [data[table][key]]}
    return full


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join("from" if (at, part) == (2, "source") else str(part) for at, part in enumerate(problem["loc"]))
    if problem["type"] == "missing":
        return f"`{key}` is missing."
    table = problem["type"] in ("dataclass_type", "dict_type")
    wanted = "should be a table" if table else problem["msg"].removeprefix("Input ")
    return f"`{key}` is {problem['input']!r:.80} but {wanted}."


def _number_problems(task: Task, data: Mapping[str, Any]) -> Iterator[str]:
    tables: list[tuple[str, Any, Any]] = [("", {"horizon": task.horizon}, data)]
    tables += [(f"{name}.", vars(getattr(task, name)), data.get(name, {})) for name in SECTIONS]
    for name, spec in task.fields.items():
        if spec.max_items is not None:
            tables.append((f"fields.{name}.", {"max_items": spec.max_items}, data["fields"][name]))
    for prefix, table, written in tables:
        for key, setting in table.items():
            for value in setting if isinstance(setting, list) else [setting]:
                if type(value) not in (int, float):
                    continue
                if isinstance(written.get(key), bool):
                    yield f"`{prefix}{key}` is {str(written[key]).lower()} but should be a number."
                elif not abs(value) < _LARGEST:
                    yield f"`{prefix}{key}` should be a finite number below 2**63."
                elif key not in _MAY_BE_NEGATIVE and (value < 0 or (value == 0 and key not in _MAY_BE_ZERO)):
                    wanted = "0 or more" if key in _MAY_BE_ZERO else "above 0"
                    yield f"`{prefix}{key}` is {value} but should be {wanted}."
    search = task.search
    shares = {"train.gamma": task.train.gamma, "search.keep": search.keep, "search.tune_share": search.tune_share}
    for key, value in shares.items():
        if value > 1:
            yield f"`{key}` is {value} but should be at most 1."
    if task.measure.success and (task.search.stop_at or 0) > 1:
        yield f"`search.stop_at` is {task.search.stop_at} but is a success rate, at most 1."
    if task.search.stage_ends != sorted(set(task.search.stage_ends)):
        yield f"`search.cuts` is {task.search.cuts} but should be rising shares of the budget, below 1."


def _field_problems(task: Task) -> Iterator[str]:
    for name, spec in task.fields.items():
        if name != identifier(name):
            yield f"The field name `{name}` cannot follow `s.`; call it `{identifier(name)}`."
        if spec.expr is not None and spec.source is not None:
            yield f"`fields.{name}` has both `expr` and `from`; keep one."
        elif spec.expr and is_reference(spec.expr):
            yield f"`fields.{name}.expr` names a function; use `from` for that."
        elif not spec.source and (spec.initial is not None or spec.max_items is not None):
            yield f"In `fields.{name}`, `initial` and `max_items` go only with `from`."
        elif spec.truncate and spec.max_items is None:
            yield f"In `fields.{name}`, `truncate` goes only with `max_items`."
        elif spec.initial is not None and not _is_numeric(spec.initial):
            yield f"`fields.{name}.initial` is {spec.initial!r:.80} but should be a number, a flag or a list of them."


def _is_numeric(value: Any) -> bool:
    import numpy as np

    try:
        return isinstance(value, int | float | list | tuple) and np.array(value).dtype.kind in "biuf"
    except ValueError:
        return False


def _rule_problems(task: Task) -> Iterator[str]:
    for rule in task.episode.end_on:
        if rule in ("success", "fail") and not getattr(task.measure, rule):
            yield f"`episode.end_on` names `{rule}`, but there is no `measure.{rule}`."
        elif rule == "success" and task.measure.success_when == "always":
            yield '`episode.end_on` stops at the first success, so `success_when = "always"` would test nothing.'
        elif rule.strip().isidentifier() and rule not in ("success", "fail"):
            yield f"`episode.end_on` names `{rule}`. Write `success`, `fail` or an expression over `s`."


def _code_problems(task: Task) -> Iterator[str]:
    for key in ("goal", "env"):
        if not getattr(task, key).strip():
            yield f"`{key}` is empty."
    try:
        json.dumps(task.env_kwargs)
    except (TypeError, ValueError, RecursionError) as error:
        yield f"`env_kwargs` may hold only numbers, text, lists and tables ({error})."
    code = {f"measure.{name}": getattr(task.measure, name) for name in ("success", "fail", "score")}
    code.update({f"fields.{name}": f.source if f.expr is None else f.expr for name, f in task.fields.items()})
    code.update({f"episode.end_on.{number}": rule for number, rule in enumerate(task.episode.end_on)})
    code.update({f"parts.signals.{number}": signal for number, signal in enumerate(task.parts.signals)})
    for key, text in code.items():
        if text is None or is_reference(text):
            continue
        if not text.strip():
            yield f"`{key}` is empty."
        elif re.fullmatch(r"(?!(s|prev|env)\.py$)[\w./-]+\.py", text.strip()):
            yield f"`{key}` names a file but no function. Write `{text.strip()}:NAME`."
        elif reason := why_no_expression(text):
            yield f"`{key}` is not a Python expression or `file.py:function`: {reason.rstrip('.')}."
