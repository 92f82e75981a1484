"""Reading a task from TOML or a dict, with a clear message for each thing that can be wrong in it.

pydantic checks each key's name, type and range, as `settings` declares them. The checks here are of keys together.
"""

import dataclasses
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..files import read_text
from ..reward.source import why_no_expression
from .field import identifier
from .method import method_problems
from .references import is_reference
from .settings import SECTIONS, FieldSpec, Rule, Task

MAX_NESTING = 32
# tomllib needs time and memory by the square of a dotted key's length, so a long one must not reach it.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}""")
# What the commonest lines that are not TOML look like, and what to write.
_HINTS = {
    r"[\u201c\u201d\u2018\u2019]": 'It has curly quotes; TOML needs straight ones (").',
    r"^[^\"']*\xa0": "It has a no-break space; retype the spaces.",
    r"[\u200b\u2060\ufeff]": "It has an invisible character; retype the line.",
    r"^\s*```": "Remove the Markdown fence.",
    r"=\s*(True|False)\b": "Write true and false in lower case.",
    r"=\s*(None|null)\b": "TOML has no null; leave the key out.",
    r"^\s*\w+\s*:": "Write `key = value`.",
    r'"[^"]*\\[^"]*"': "In a path write / for \\, or put the text in 'single quotes'.",
    r"^\s*\w+\s*=\s*(?!true|false|inf|nan)-?[A-Za-z]": "Text and expressions go in quotes.",
}
_MOST_PROBLEMS = 5
# The attributes of a task that no file sets.
_REQUEST_FIELDS = {
    **dict.fromkeys(("model", "messages", "system", "stream", "n"), "Leave it out."),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "Use `llm.max_output_tokens`."),
    "temperature": "Use `llm.temperature`.",
}
_INTERNAL = ("folder", "probed", "secrets")
# Where one name may stand for a list of one.
_LISTS = ("episode.end_on", "train.observe", "sandbox.writes", "sandbox.variables", "parts.feedback")
# Our wording for pydantic's types of error.
_WANTED = {
    "dataclass_type": "should be a table",
    "dict_type": "should be a table",
    "greater_than": "should be above {gt:g}",
    "greater_than_equal": "should be {ge:g} or more",
    "less_than_equal": "should be at most {le:g}",
    "value_error": "{error}",
}


def read_toml(path: Path, what: str) -> dict[str, Any]:
    return parse_toml(read_text(path, what), f"The {what} {path}", "bad-task")


def parse_toml(text: str, subject: str, code: str) -> dict[str, Any]:
    """`subject` opens each message, and `code` is the error's for text that is not TOML."""
    too_deep = InputError("too-large", f"{subject} is nested more than {MAX_NESTING} levels deep.")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        data = tomllib.loads(text)
    except ValueError as error:
        evidence = _line_at_fault(text, str(error))
        raise InputError(code, f"{subject} is not valid TOML: {str(error)[:300]}.{evidence}") from None
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [data]
    for _ in range(MAX_NESTING + 1):
        level = [inner for outer in level for inner in _members(outer)]
    if level:
        raise too_deep
    return data


def _members(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _line_at_fault(text: str, error: str) -> str:
    number = re.search(r"\(at line (\d+), column \d+\)$", error)
    line = text.split("\n")[int(number[1]) - 1 if number else -1][:200]
    hint = next((f" {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, line)), "")
    return f" The line is `{line.strip()}`.{hint}" if line.strip() else ""


def overlay(base: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `settings` on top. A key may be dotted (`train.steps`); tables merge, and None changes nothing.

    The keys inside `env_kwargs` and `variants` are the env's own, so there a dot and None are taken as they are.
    """
    merged = dict(base)
    for key, value in settings.items():
        head, _, rest = key.partition(".")
        if value is None:
            continue
        if key in ("env_kwargs", "variants"):
            merged[key] = merge_tables(merged.get(key), value)
        elif rest or isinstance(value, Mapping):
            below = merged.get(head)
            merged[head] = overlay(below if isinstance(below, Mapping) else {}, {rest: value} if rest else value)
        else:
            merged[key] = value
    return merged


def merge_tables(below: Any, above: Any) -> Any:
    if not (isinstance(below, Mapping) and isinstance(above, Mapping)):
        return above
    return {**below, **{key: merge_tables(below.get(key), value) for key, value in above.items()}}


def parse_task(data: Mapping[str, Any], folder: Path, origin: str) -> Task:
    """The task that `data` describes. `origin` names it in messages."""
    from pydantic import ValidationError

    found: Iterator[str]
    try:
        task = dataclasses.replace(_validator().validate_python(_normalised(data)), folder=str(folder.resolve()))
        checks = (
            _search_problems,
            _field_problems,
            _rule_problems,
            _end_problems,
            _code_problems,
            method_problems,
            _extra_problems,
        )
        found = (problem for check in checks for problem in check(task))
    except ValidationError as error:
        found = map(_describe, error.errors())
    internal = (_unknown_key((key,)) for key in _INTERNAL if key in data)
    if problems := list(islice(chain(internal, found), _MOST_PROBLEMS)):
        raise InputError("bad-task", f"{origin}: " + " ".join(problem[:500] for problem in problems))
    if python := task.sandbox.python:
        # Not resolved: a virtual environment's interpreter is a link to one without its packages.
        whole = str(Path(task.folder, Path(python).expanduser()))
        task = task.updated("sandbox", python=whole)
    return task


def as_data(task: Task) -> dict[str, Any]:
    """The inverse of `parse_task`."""
    data = {key: value for key, value in task.to_dict().items() if key not in _INTERNAL}
    for spec in data["fields"].values():
        spec["from"] = spec.pop("source")
    return data


@cache
def _validator() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Task)


def _normalised(data: Mapping[str, Any]) -> dict[str, Any]:
    """With the short forms spelt out, and without `train.defaults`, which is accepted and ignored."""
    full = {key: dict(value) if isinstance(value, Mapping) else value for key, value in data.items()}
    if isinstance(fields := full.get("fields"), dict):
        full["fields"] = {name: {"expr": spec} if isinstance(spec, str) else spec for name, spec in fields.items()}
    for name, key in (dotted.split(".") for dotted in _LISTS):
        if isinstance(table := full.get(name), dict) and isinstance(table.get(key), str):
            table[key] = [table[key]]
    if isinstance(train := full.get("train"), dict):
        train.pop("defaults", None)
    return full


def _describe(problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors, as a sentence."""
    kind, path, value = problem["type"], problem["loc"], problem["input"]
    key = ".".join(map(str, path))
    if kind in ("unexpected_keyword_argument", "invalid_key"):
        return _unknown_key(path)
    if kind == "missing":
        return f"`{key}` is missing."
    if kind in ("finite_number", "less_than", "int_parsing_size"):
        return f"`{key}` should be a finite number below 2**63."
    if path[:-1] in (("rules",), ("variants",)) and not isinstance(value, Mapping):
        return f"`{key}` is {value!r:.80} but should be a table. Give each its own name, as in [{path[0]}.NAME]."
    if path[:-1] == ("fields",) and isinstance(value, int | float) and (place := _place_of(path[-1])):
        return f"`{key}` is {value}, not a field. {place}"
    wanted = _WANTED[kind].format(**problem.get("ctx", {})) if kind in _WANTED else problem["msg"]
    shown = str(value).lower() if isinstance(value, bool) else f"{value!r:.80}"
    return f"`{key}` is {shown} but {wanted.removeprefix('Input ')}."


def _unknown_key(path: tuple[Any, ...]) -> str:
    table, key = (
        SECTIONS.get(path[0], Rule if path[0] == "rules" else FieldSpec) if path[1:] else Task,
        str(path[-1])[:80],
    )
    hint = _place_of(key) or suggest(key.lower(), _keys(table))
    return f"`{'.'.join(map(str, [*path[:-1], key]))}` is not a setting. {hint}"


def _place_of(key: str) -> str | None:
    if key in ("goal", "env", "horizon"):
        return "It belongs at the top, before any [table]."
    return f"It belongs under [{table}]." if (table := home_of(key)) else None


def home_of(key: str) -> str | None:
    """The table that has a setting of this name."""
    return next((name for name, table in SECTIONS.items() if key in _keys(table)), None)


def _keys(table: Any) -> set[str]:
    return {field.metadata.get("alias", field.name) for field in dataclasses.fields(table)} - {*_INTERNAL}


def _search_problems(task: Task) -> Iterator[str]:
    if task.measure.success and (task.search.stop_at or 0) > 1:
        yield f"`search.stop_at` is {task.search.stop_at} but is a success rate, at most 1."
    if task.search.minutes and task.train.steps != "auto":
        yield f"`search.minutes` sets the steps, and `train.steps` is {task.train.steps:,}. Leave out one of them."
    if task.search.rungs != sorted(set(task.search.rungs)):
        yield f"`search.cuts` is {task.search.cuts} but should be rising shares of the budget, below 1."


def _extra_problems(task: Task) -> Iterator[str]:
    extra = task.llm.extra
    for key in (key for key in extra if key in _REQUEST_FIELDS):
        yield f"`llm.extra.{key}` is set by rewardsmith. {_REQUEST_FIELDS[key]}"
    if not isinstance(extra.get("output_config", {}), Mapping):
        yield "`llm.extra.output_config` should be a table."
    try:
        json.dumps(extra, allow_nan=False)
    except (TypeError, ValueError):
        yield "`llm.extra` holds a value that JSON cannot carry, such as a date. Put it in quotes."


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
    for table in ("rules", "variants"):
        for name in (name for name in getattr(task, table) if not re.fullmatch(r"[\w-]{1,40}", name)):
            yield f"The name {name!r:.60} under [{table}] should be up to 40 letters, digits, `_` and `-`."
    for name, rule in task.rules.items():
        if name in ("success", "fail_rate", "score"):
            yield f"`rules.{name}` has the name of a measure. Give it another."
        if problem := why_no_rule(rule):
            yield f"`rules.{name}` cannot be used. {problem}"
    for name in (name for name, kwargs in task.variants.items() if not kwargs):
        yield f"`variants.{name}` changes nothing. Give the `env_kwargs` that differ in it."


def why_no_rule(rule: Rule) -> str | None:
    if not rule.aim:
        return "It asks for nothing. Give `at_most`, `at_least` or `better`."
    if rule.at_least is not None and rule.at_most is not None and rule.at_least > rule.at_most:
        return "`at_least` is above `at_most`, so nothing could meet it."
    if is_reference(rule.value):
        return "`value` must be an expression. For a function in a file, make it a field with `from`."
    return (reason := why_no_expression(rule.value)) and f"`value` must be one expression: {reason}"


def _end_problems(task: Task) -> Iterator[str]:
    if (limit := task.episode.time_limit) and (task.horizon or 0) > limit:
        yield f"`horizon` is {task.horizon}, but `episode.time_limit` says that the env stops after {limit} steps."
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
    for key, table in {**task.all_kwargs, "train.kwargs": task.train.kwargs}.items():
        try:
            json.dumps(table)
        except (TypeError, ValueError, RecursionError) as error:
            yield f"`{key}` may hold only numbers, text, lists and tables ({error})."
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
