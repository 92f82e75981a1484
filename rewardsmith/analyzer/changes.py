"""What changed from a parent to its child, in code and in behaviour."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from ..core.results import Result
from ..core.source import constants, fingerprint, with_constants
from ..core.wording import measures, number

MOST_LISTED = 8
MOST_FIELDS = 5


@dataclass(frozen=True)
class Trained:
    """`habits` maps a field's entry to its mean in the policy's episodes, and to its range in untrained play."""

    id: str
    code: str
    steps: int
    result: Result
    terms: list[str]
    habits: Mapping[str, list[float]]


def describe_changes(parent: Trained, child: Trained) -> list[str]:
    budgets = "" if parent.steps == child.steps else f" (trained for {parent.steps:,} and {child.steps:,} steps)"
    behaviour = [
        f"{measures(parent.result)} became {measures(child.result)}{budgets}",
        f"episode length {number(parent.result.length)} became {number(child.result.length)}",
        *_habits(parent, child),
    ]
    return [
        f"Against its parent {parent.id}:",
        f"- code: {'; '.join(_code(parent, child))}",
        f"- behaviour: {'; '.join(behaviour)}",
    ]


def _code(parent: Trained, child: Trained) -> list[str]:
    old, new = constants(parent.code), constants(child.code)
    shared = {name: old[name] for name in new if name in old}
    lists = {
        "added terms": [f"`{name}`" for name in child.terms if name not in parent.terms],
        "removed terms": [f"`{name}`" for name in parent.terms if name not in child.terms],
        "retuned": [
            f"{name:.40} {number(old[name])} to {number(new[name])}" for name in shared if old[name] != new[name]
        ],
    }
    said = [f"{title} {_listed(entries)}" for title, entries in lists.items() if entries]
    if fingerprint(with_constants(child.code, shared)) == fingerprint(with_constants(parent.code, shared)):
        return [*said, "nothing else"]
    before, after = (_statements(each.code) for each in (parent, child))
    return [*said, f"{len(after - before)} of its {len(after)} statements are new or rewritten"]


def _statements(code: str) -> set[str]:
    bodies = (node.body for node in ast.walk(ast.parse(code)) if isinstance(node, ast.FunctionDef))
    return {ast.dump(statement) for body in bodies for statement in body}


def _habits(parent: Trained, child: Trained) -> list[str]:
    shifts = {
        name: abs(mean - parent.habits[name][0]) / max(span, abs(mean), abs(parent.habits[name][0]))
        for name, (mean, span) in child.habits.items()
        if name in parent.habits and span
    }
    largest = sorted((name for name in shifts if shifts[name] > 0.05), key=lambda name: -shifts[name])[:MOST_FIELDS]
    return [f"mean {name} {number(parent.habits[name][0])} became {number(child.habits[name][0])}" for name in largest]


def _listed(entries: list[str]) -> str:
    more = f" and {len(entries) - MOST_LISTED} more" if len(entries) > MOST_LISTED else ""
    return ", ".join(entries[:MOST_LISTED]) + more
