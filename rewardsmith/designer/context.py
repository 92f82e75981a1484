"""The task and the env, as the values that prompt templates use."""

from dataclasses import replace
from typing import Any

from ..data.description import Description, FieldRange
from ..data.metrics import number
from ..errors import InputError
from ..reward.combiners import COMBINERS
from ..reward.source import may_read
from ..task.settings import Task

# A field with more entries than this gets one range for all of them.
MOST_RANGES = 32
# With more fields than this, those that are alike share a line.
MOST_LINES = 70


def template_values(env: Description) -> dict[str, Any]:
    task, lines = env.task, _field_lines(env)
    held = f" for {task.measure.hold} steps in a row" if task.measure.hold > 1 else ""
    when = {"any": f"at some step{held}", "end": f"at its end{held}", "always": "at every step"}
    folds = {"sum": "sum", "mean": "mean", "last": "last", "max": "highest", "min": "lowest"}
    return {
        "task": task,
        "env": env,
        "parts": task.parts,
        "combiner": COMBINERS[task.parts.combiner].description,
        "fields": lines,
        "attributes": [_attribute(line) for line in lines],
        "measure_code": list(env.measures.values()),
        "success_rule": when[task.measure.success_when],
        "score_rule": folds[task.measure.score_by],
        "ends": _ends(env),
    }


def _field_lines(env: Description) -> list[str]:
    """A robot has hundreds of fields. Positions keep their ranges, as thresholds are set on them."""
    alike: dict[object, list[FieldRange]] = {}
    for entry in env.fields:
        field = entry.field
        owner, _, kind = field.name.rpartition("_")
        keeps_range = kind.endswith("pos") or field.name in env.task.fields
        shares = len(env.fields) > MOST_LINES and owner and not keeps_range
        alike.setdefault(replace(field, name=kind) if shares else field.name, []).append(entry)
    lines = []
    for first, *others in alike.values():
        if len(others) < 3:
            lines += [describe_field(entry, env.task) for entry in (first, *others)]
        else:
            names = ", ".join(f"`{entry.field.name}`" for entry in others)
            lines.append(f"{describe_field(first, env.task)}. Likewise, with other ranges: {names}")
    return lines


def _attribute(line: str) -> str:
    """A field's line as an attribute of a class."""
    name, _, rest = line[1:].partition("` ")
    return f"{name}: np.ndarray  # {' '.join(rest.split())}"


def describe_field(entry: FieldRange, task: Task) -> str:
    field = entry.field
    shape = f"({', '.join(map(str, ('N', *field.shape)))}{'' if field.shape else ','})"
    kind = {"bool": "bool", "int64": "int"}.get(field.dtype, "float")
    spec = task.fields.get(field.name)
    parts = [", ".join(filter(None, (field.about, field.unit)))]
    if spec and spec.expr and _is_visible(spec.expr, task):
        parts.append(f"equals `{' '.join(spec.expr.split())}`")
    of_entries = bool(field.shape) and len(field.labels) == field.shape[-1]
    if field.labels and not of_entries and (field.dtype != "float64" or not field.shape):
        parts.append("values " + ", ".join(f"{value} = {label}" for value, label in enumerate(field.labels)))
    elif field.labels and not of_entries:
        counts = f"{len(field.labels)} labels for {field.shape[-1]} entries"
        raise InputError("bad-task", f"`fields.{field.name}` has {counts}. Label each entry of its last axis.")
    return f"`{field.name}` {shape} {kind}: " + "; ".join(filter(None, [*parts, _ranges(entry)]))


def _ranges(entry: FieldRange) -> str:
    field = entry.field
    if field.dtype == "bool":
        return "" if entry.low != entry.high else f"always {'true' if entry.low else 'false'} so far"
    labelled = bool(field.shape) and len(field.labels) == field.shape[-1]
    if not field.shape or (len(entry.lows) > MOST_RANGES and not labelled):
        return _span(entry.low, entry.high)
    names = field.labels if labelled else [""] * len(entry.lows)
    spans = zip(names, entry.lows, entry.highs, strict=True)
    return ", ".join(
        f"[{at}] {name + ' ' if name else ''}{_span(low, high)}" for at, (name, low, high) in enumerate(spans)
    )


def _span(low: float | None, high: float | None) -> str:
    # Rounding error around zero would read as a real, tiny range.
    ends = [number(None if end is None else round(end, 12)) for end in (low, high)]
    return f"always {ends[0]}" if ends[0] == ends[1] else f"{ends[0]} to {ends[1]}"


def _ends(env: Description) -> list[str]:
    task, rules = env.task, []
    if not task.episode.ignore_termination and not task.episode.end_on and env.random.length < (task.horizon or 0):
        rules.append("when the env terminates it, which sets `s.terminated`")
    elif not task.episode.ignore_termination:
        rules.append("if the env terminates it")
    for rule in task.episode.end_on:
        said = {"success": "on success", "fail": "on failure"}.get(rule)
        shown = _is_visible(rule, task) and ".py:" not in rule
        rules.append(f"{said or (f'when `{rule}`' if shown else 'on a rule of the task')}, which sets `s.terminated`")
    return rules


def _is_visible(expression: str, task: Task) -> bool:
    hidden = {name for name, spec in task.fields.items() if spec.hidden}
    return ".py:" in expression or not may_read(f"({expression}\n)", hidden)
