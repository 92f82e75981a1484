"""The fields that a model may draft for `init`, and the copy of the task file that holds all its drafts.

A `from` runs outside the allow-list, so a model never writes one: it picks one, or names a plain path.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tomlkit

from ..data.description import COMMON_FIELDS, REWARD_LIKE, Description, Survey
from ..errors import InputError, suggest
from ..reward.source import may_read, parse_python, why_no_expression
from ..task.settings import FieldSpec
from ..task.taskfile import parse_toml
from .clauses import clause_lines, one_line
from .drafting import DraftedMeasures, why_refused
from .scaffold import comment, likeliest_first, shape_and_range

_MOST_OFFERED, _MOST_FIELDS = 80, 60
_WORDS = ("about", "unit", "labels")
_KEYS = ("from", "expr", "initial", "max_items", *_WORDS)
_PATH_FORM = "a chain of attributes and of constant indices or keys that starts at `env` or `info`, with no call"


@dataclass(frozen=True)
class Offer:
    """What a model is offered. `sources` has the shape and range of each that it may pick; those that may be the env's
    reward are `refused`. With `paths`, it may name others. It is asked to describe the fields that are `blank`.
    """

    env: Description
    sources: dict[str, str]
    refused: list[str]
    paths: bool
    blank: list[str]

    @classmethod
    def of(cls, env: Description, found: Survey) -> "Offer":
        """Where the task hides a field nothing is offered, as any source might give it away."""
        specs = env.task.fields
        hides = any(spec.hidden for spec in specs.values())
        used = {_spelt(spec.source) for spec in specs.values() if spec.source}
        free = [
            pair for pair in likeliest_first(found.sources) if not (hides or pair[1].reward_like or pair[0] in used)
        ]
        return cls(
            env,
            sources={source: shape_and_range(seen) for source, seen in free[:_MOST_OFFERED]},
            refused=[source for source, seen in found.sources.items() if seen.reward_like],
            paths=bool(env.source) and not hides,
            blank=[name for name, spec in specs.items() if not spec.about and not spec.hidden],
        )

    def read(self, text: str) -> dict[str, dict[str, Any]]:
        """By field, the keys that a draft adds to the task file. What the user wrote stands."""
        parsed = parse_toml(text, "It", "bad-field")
        abouts, tables = parsed.get("about", {}), parsed.get("fields", {})
        if not isinstance(tables, dict) or len(tables) > _MOST_FIELDS:
            raise InputError("bad-field", f"[fields] must be a table of no more than {_MOST_FIELDS} fields.")
        if isinstance(abouts, dict):
            tables = {**{name: {"about": about} for name, about in abouts.items() if name in self.blank}, **tables}
        added = {name: self._keys(name, table, [*self.env.names, *tables]) for name, table in tables.items()}
        return {name: keys for name, keys in added.items() if keys}

    def _keys(self, name: str, table: Any, names: list[str]) -> dict[str, Any]:
        table = {"expr": table} if isinstance(table, str) else table
        if not isinstance(table, dict) or table.keys() - set(_KEYS):
            raise InputError("bad-field", f"`fields.{name[:40]}` must be a table with no keys but {', '.join(_KEYS)}.")
        own = self.env.task.fields.get(name, FieldSpec())
        words = {key: _tidied(table[key]) for key in _WORDS if table.get(key) and not getattr(own, key)}
        code = {key: table[key] for key in ("from", "expr") if key in table}
        if not code or code in ({"from": own.source}, {"expr": own.expr}):
            if name not in self.env.names:
                raise InputError("bad-field", f"`{name[:40]}` is no field yet, so give it `from` or `expr`.")
            # Without the env's code, labels for what the env itself gives would be guesses.
            known = self.env.source and name not in COMMON_FIELDS - {"action", "terminated"}
            return words if known or name in self.blank else {}
        if name in self.env.names or name in self.env.task.fields:
            raise InputError("bad-field", f"The field name `{name}` is taken. Use that field, or choose another name.")
        if why := self._why_refused(code, names):
            raise InputError("bad-field", f"`fields.{name[:40]}` is refused. {why}")
        others = {key: table[key] for key in ("initial", "max_items") if key in table}
        written = {"expr": code["expr"], "drafted": True} if "expr" in code else {"from": _spelt(code["from"])}
        return {**written, **words, **others}

    def _why_refused(self, code: dict[str, Any], names: list[str]) -> str | None:
        if len(code) > 1 or not isinstance(text := code.get("from", code.get("expr")), str):
            return "It needs either `from` or `expr`, in quotes."
        if "expr" in code:
            hidden = {name for name, spec in self.env.task.fields.items() if spec.hidden}
            if why := why_refused(text, names):
                return why
            return "It may read only the fields that are listed." if may_read(f"({text}\n)", hidden) else None
        if (source := _spelt(text)) in self.sources:
            return None
        if REWARD_LIKE.search(source) or any(_overlap(source, other) for other in self.refused):
            return "It may be the env's own reward or part of it. Name the state that this is computed from."
        if not self.paths:
            return f"`from` must be one of the expressions listed, as it is. {suggest(source[:100], self.sources)}"
        return None if is_plain_path(source) else f"`from` must be {_PATH_FORM}. Do any arithmetic in an `expr` field."


def is_plain_path(text: str) -> bool:
    """Such as `env.robot.joints[0].angle` or `info['gap']`."""
    if why_no_expression(text):
        return False
    node = _expression(text)
    while isinstance(node, ast.Attribute | ast.Subscript):
        if node.attr.startswith("__") if isinstance(node, ast.Attribute) else not _is_constant(node.slice):
            return False
        node = node.value
        if isinstance(node, ast.Name):
            return node.id in ("env", "info")
    return False


def _is_constant(index: ast.expr | None) -> bool:
    match index:
        case None | ast.Constant(int()) | ast.UnaryOp(ast.USub(), ast.Constant(int())):
            return True
        case ast.Constant(str(key)):
            return not key.startswith("__")
        case ast.Slice(lower, upper, step):
            return all(map(_is_constant, (lower, upper, step)))
        case ast.Tuple(parts):
            return all(map(_is_constant, parts))
    return False


def _expression(text: str) -> ast.expr:
    statement: Any = parse_python(f"({text}\n)").body[0]
    return statement.value


def _spelt(source: str) -> str:
    """In one spelling, whatever its quotes, spaces and comments."""
    return source if why_no_expression(source) else ast.unparse(_expression(source))


def _overlap(one: str, other: str) -> bool:
    """Whether one path leads through the other."""
    other = f"env.{other.split(chr(39))[1]}" if other.startswith("getattr") else other
    short, long = sorted((one, other), key=len)
    return long == short or long.startswith((f"{short}.", f"{short}["))


def _tidied(words: Any) -> Any:
    """What is of the wrong type is left for the task file's own checks to name."""
    if isinstance(words, list):
        return [one_line(word, 80) if isinstance(word, str) else word for word in words]
    return one_line(words) if isinstance(words, str) else words


def with_drafts(text: str, fields: Mapping[str, dict[str, Any]], measures: DraftedMeasures | None) -> str:
    """The task file `text`, comments and all, with the drafts in it, and at its top how they measure the goal."""
    document: Any = tomlkit.parse(text)
    for name, keys in fields.items():
        table = document.setdefault("fields", tomlkit.table())
        if not isinstance(own := table.get(name), Mapping):
            table[name] = tomlkit.inline_table()
            keys = {"expr": str(own), **keys} if own else keys
        table[name].update(keys)
    if measures is None:
        return tomlkit.dumps(document)
    document.setdefault("measure", tomlkit.table()).update(measures.measure)
    for name, rule in measures.rules.items():
        document.setdefault("rules", tomlkit.table(is_super_table=True))[name] = rule
    heading = [line for said in clause_lines(measures.clauses) for line in comment(said)]
    return "\n".join([*heading, "", tomlkit.dumps(document)])
