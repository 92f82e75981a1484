"""The env's own code as a model reads it under `--source`: what `step` reaches, with the reward's part first.

Names are followed through a live env, so a reward that lies in a task object or a helper module is found too.
"""

import ast
import heapq
import inspect
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.util import decode_source
from itertools import count
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from ..envs.loading import Loader
from ..reward.source import parse_python
from ..task.references import is_reference, split_reference
from ..task.secrets import is_secret, redacted, variables_in
from ..task.settings import Task, is_batch

MOST_CHARACTERS = 32_000
_LONGEST_VALUE = 1500
_MOST_HELPERS = 1000
_PLUMBING = re.compile(
    r"(numpy|scipy|pandas|torch|jax|jaxlib|flax|mujoco|pybullet\w*|Box2D|pygame|matplotlib|PIL|cv2|dm_env|tree|absl"
    r"|gymnasium(?!\.envs\.(?!registration)|\.wrappers\.\w*reward)|rewardsmith(?!\.envs\.tasks))(\.|$)"
)
PAYS = re.compile(r"reward|(^|_)(rew|cost|penalty|bonus)", re.IGNORECASE)
_ENDS_OR_OBSERVES = re.compile(r"terminat|truncat|done|success|fail|healthy|(^|_)obs|observ|info", re.IGNORECASE)
_DRAWS = re.compile(r"render|viewer|(^|_)draw_|color|^close$|^metadata$", re.IGNORECASE)
_PATH = re.compile(r"""(?<=["'])(?:(?:~|/[\w.-]+)/|[A-Za-z]:[\\/])(?:[^"'\n]*[\\/])?""")
# What each call away from `step` adds to a function's rank, by what its caller is about. Low ranks are shown first.
_REWARD, _STATE, _OTHER = 1, 3, 6
_SET_UP, _DOCSTRING, _LAST = 5, 11, 18
_MISSING: Any = object()


def env_source(task: Task) -> tuple[str, list[str]]:
    """The text, and warnings for the user."""
    if is_batch(task):
        return "", [f"--source cannot read an env of {task.train.sim}, so the model sees none of its code."]
    env = Loader(task).env_factory()()
    try:
        with suppress(Exception):  # Some helpers exist only after a reset. One that fails is the probe's to report.
            env.reset(seed=0)
        text = _Reader(env, task).text()
    finally:
        with suppress(Exception):
            env.close()
    if not text:
        return "", ["--source found no Python file for the env, so the model sees none of its code."]
    if task.measure.hidden or any(spec.hidden for spec in task.fields.values()):
        said = "--source leaves out the functions and values that hidden fields and measures name"
        return text, [f"{said}, but not what the env's other code says of them. `prompt --source` shows what is sent."]
    return text, []


@dataclass(frozen=True)
class _Piece:
    """A statement of a file. `heading` names its module, and `within` is the `class` line above it, if any."""

    heading: str
    within: str
    line: int
    text: str


@dataclass
class _File:
    lines: list[str]
    tree: ast.Module
    parents: dict[ast.AST, ast.AST] = field(default_factory=dict)

    def text(self, node: Any) -> str:
        return textwrap.dedent("\n".join(self.lines[_first_line(node) - 1 : node.end_lineno]))


class _Reader:
    def __init__(self, env: gym.Env, task: Task) -> None:
        self._task, self._hidden = task, _hidden_names(task)
        self._layers: list[Any] = [env]
        while isinstance(self._layers[-1], gym.Wrapper):
            self._layers.append(self._layers[-1].env)
        self._instances = _helpers(self._layers[-1])
        self._helpers = [instances[0] for instances in self._instances.values()]
        self._files: dict[str, _File | None] = {}
        self._waiting: list[tuple[int, int, int, FunctionType, Any]] = []
        self._order, self._seen = count(), set[tuple[Any, type]]()
        self._ranks: dict[_Piece, int] = {}
        self._values: dict[str, tuple[Any, _Piece]] = {}
        self._assigned: set[str] = set()

    def text(self) -> str:
        for layer in self._layers:
            self._offer(_member(layer, "step"), layer, 0, _OTHER)
            self._offer(_member(layer, "reward"), layer, 0, _REWARD)
            self._offer(_member(layer, "reset"), layer, _SET_UP + _STATE, _OTHER)
        while self._waiting:
            rank, _, pace, function, owner = heapq.heappop(self._waiting)
            if (function.__code__, type(owner)) not in self._seen:
                self._seen.add((function.__code__, type(owner)))
                self._read(function, owner, rank, pace)
        kept: list[_Piece] = []
        for piece in sorted(self._ranks, key=self._ranks.__getitem__):
            kept += [piece] if len(_joined([*kept, piece])) <= 0.9 * MOST_CHARACTERS else []
        if not kept:
            return ""
        text = _joined(kept)
        if left_out := len(self._ranks) - len(kept):
            text += f"\n\n\n# {left_out} more definitions are left out for their length."
        text += self._settings(kept, text)
        for folder in {self._task.folder, str(Path("~").expanduser())}:
            text = text.replace(folder + os.sep, "") if len(Path(folder).parts) > 1 else text
        return _PATH.sub(".../", text)

    def _offer(self, member: Any, owner: Any, rank: int, pace: int) -> None:
        """Queue the function behind `member`, if it is the env's own. `pace` is what a call from it adds."""
        function = _function_of(member)
        if inspect.ismethod(member):
            owner = member.__self__
        elif function and function.__name__ == "__call__" and member is not function:
            owner = member
        if function is None or is_plumbing(function.__module__) or _DRAWS.search(function.__name__):
            return
        if rank <= _LAST and function.__name__ not in self._hidden:
            heapq.heappush(self._waiting, (rank, next(self._order), pace, function, owner))

    def _read(self, function: FunctionType, owner: Any, rank: int, pace: int) -> None:
        file = self._file(function.__code__.co_filename)
        if file is None or (node := _definition(file, function)) is None:
            return
        heading, holder = _heading(function.__module__), file.parents[node]
        within = _class_line(holder) if isinstance(holder, ast.ClassDef) else ""
        piece = self._keep(_Piece(heading, within, node.lineno, file.text(node)), rank)
        if isinstance(holder, ast.ClassDef):
            for statement in holder.body:
                if isinstance(statement, ast.Assign | ast.AnnAssign) and not self._names_hidden(statement):
                    self._keep(_Piece(heading, within, statement.lineno, file.text(statement)), rank + _SET_UP)
            if ast.get_docstring(holder) and owner is self._layers[-1]:
                self._keep(_Piece(heading, within, holder.lineno, file.text(holder.body[0])), _DOCSTRING)
            self._offer(_member(owner, "__init__"), owner, rank + _SET_UP, _OTHER)
        for used in ast.walk(node):
            if isinstance(used, ast.Attribute) and isinstance(used.ctx, ast.Store) and function.__name__ != "__init__":
                self._assigned.add(used.attr)
            elif isinstance(used, ast.Name | ast.Attribute) and isinstance(used.ctx, ast.Load):
                name = used.id if isinstance(used, ast.Name) else used.attr
                for member, its_owner in self._lookup(used, function, owner) if name not in self._hidden else ():
                    self._follow(name, member, its_owner, rank, pace)
                    self._note(used, member, its_owner, piece, file, rank)

    def _follow(self, name: str, member: Any, owner: Any, rank: int, pace: int) -> None:
        if type(member) in (list, tuple, dict) and len(member) <= 32:
            # A reward may be a table of functions, each with its weight.
            for entry in member.values() if isinstance(member, dict) else member:
                for part in entry[:4] if type(entry) in (list, tuple) else [entry]:
                    if callable(part):
                        self._follow(name, part, owner, rank, pace)
        if (function := _function_of(member)) is None:
            return
        code = function.__code__
        if PAYS.search(name) or name == "step" or any(map(PAYS.search, code.co_varnames[code.co_argcount :])):
            pays = name != "__init__" and (name != "step" or any(map(PAYS.search, code.co_varnames + code.co_names)))
            self._offer(member, owner, rank + (_REWARD if pays else pace), _REWARD if PAYS.search(name) else _OTHER)
        elif _ENDS_OR_OBSERVES.search(name):
            self._offer(member, owner, rank + min(pace, _STATE), min(pace, _STATE))
        else:
            self._offer(member, owner, rank + pace, min(pace + 1, _OTHER))

    def _note(self, used: ast.expr, value: Any, owner: Any, reader: _Piece, file: _File, rank: int) -> None:
        """A constant of the same file is shown as it is written, and any other data by its value."""
        if isinstance(used, ast.Name):
            written = [statement for statement in file.tree.body if used.id in _defined_by(statement)]
            for statement in written:
                self._keep(_Piece(reader.heading, "", statement.lineno, file.text(statement)), rank + 1)
            if not written:
                self._values.setdefault(used.id, (value, reader))
        elif isinstance(used, ast.Attribute) and not used.attr.startswith("__"):
            module = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
            if not is_plumbing(module) or type(owner).__name__ == "SimpleNamespace":
                name = _heading(module) if isinstance(owner, ModuleType) else type(owner).__name__
                if len(alike := self._instances.get(type(owner), [])) > 1 and used.attr in getattr(
                    owner, "__dict__", ()
                ):
                    name, value = f"each {name}", [_member(each, used.attr) for each in alike]
                self._values.setdefault(f"{name}.{used.attr}", (value, reader))

    def _lookup(self, node: ast.expr, function: FunctionType, owner: Any) -> list[tuple[Any, Any]]:
        """What a name or a chain of attributes may stand for, each with the object that has it."""
        code = function.__code__
        match node:
            case ast.Name("self" | "cls"):
                return [(owner, None)]
            case ast.Name(name) if name in code.co_freevars:
                with suppress(ValueError):  # A cell may be empty.
                    return [((function.__closure__ or ())[code.co_freevars.index(name)].cell_contents, None)]
            case ast.Name(name) if name in function.__globals__ and name not in code.co_varnames:
                return [(function.__globals__[name], None)]
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                having = [vars(kind)[name] for kind in type(owner).__mro__ if name in vars(kind)]
                return [(member, owner) for member in having if _function_of(member) is not function]
            case ast.Attribute(base, name):
                known = [value for value, _ in self._lookup(base, function, owner) if not isinstance(value, property)]
                found = [(_member(each, name), each) for each in known or self._helpers]
                return [pair for pair in found if pair[0] is not _MISSING and (known or _function_of(pair[0]))]
        return []

    def _keep(self, piece: _Piece, rank: int) -> _Piece:
        # Some secrets are found only in code that parses. A comment in the first column keeps a method indented.
        opening = "if True:\n" * piece.text[:1].isspace()
        piece = replace(piece, text=redacted("env.py", (opening + piece.text).encode()).decode().removeprefix(opening))
        self._ranks[piece] = min(rank, self._ranks.get(piece, rank))
        return piece

    def _names_hidden(self, statement: ast.stmt) -> bool:
        return not self._hidden.isdisjoint(_defined_by(statement))

    def _file(self, path: str) -> _File | None:
        if path not in self._files:
            self._files[path] = None
            with suppress(OSError, SyntaxError, ValueError):
                text = decode_source(Path(path).read_bytes())
                file = self._files[path] = _File(text.split("\n"), parse_python(text))
                file.parents = {child: node for node in ast.walk(file.tree) for child in ast.iter_child_nodes(node)}
        return self._files[path]

    def _settings(self, kept: list[_Piece], code: str) -> str:
        """The values that the code reads and only `__init__` sets: its weights and thresholds, as they were chosen."""
        withheld = {os.environ.get(variable["from_env"]) for variable in variables_in(self._task.all_kwargs)}
        text, title = "", "\n\n\n# Values in this env, after a reset"
        given = {**getattr(self._layers[-1].spec, "kwargs", {}), **self._task.env_kwargs}
        arguments = {f"arguments.{name}": (value, kept[0]) for name, value in given.items() if name not in self._hidden}
        for name, (value, reader) in (arguments | self._values).items():
            attribute = name.rpartition(".")[2]
            shown = _literal(attribute, value, code, withheld)
            if shown and reader in kept and attribute not in self._assigned and not _DRAWS.search(attribute):
                line = f"\n{name} = {shown}"
                text += line if len(code + title + text + line) <= MOST_CHARACTERS else ""
        return text and title + text


def _hidden_names(task: Task) -> set[str]:
    """The functions and attributes that hidden fields and measures name."""
    texts = [spec.source for spec in task.fields.values() if spec.hidden]
    texts += [task.measure.success, task.measure.fail, task.measure.score] if task.measure.hidden else []
    names = {split_reference(text)[1] for text in texts if text and is_reference(text)}
    for text in (spec.source for spec in task.fields.values() if spec.hidden):
        if text and not is_reference(text):
            names |= {chain.rpartition(".")[2] for chain in re.findall(r"\benv(?:\.\w+)+", text)}
    return names


def _helpers(env: Any) -> dict[type, list[Any]]:
    """The env and the objects that it holds, by class, the nearest first."""
    found, waiting, seen = dict[type, list[Any]](), [env], set[int]()
    for each in waiting:
        if id(each) not in seen and len(seen) < _MOST_HELPERS:
            seen.add(id(each))
            found.setdefault(type(each), []).append(each)
            for value in getattr(each, "__dict__", {}).values():
                held = list(value.values()) if isinstance(value, dict) else value
                parts = held[:32] if isinstance(held, list | tuple) else [value]
                waiting += [part for part in parts if not is_plumbing(type(part).__module__)]
    return found


def is_plumbing(module: str | None) -> bool:
    if not module or _PLUMBING.match(module):
        return True
    # A user's module may have the name of one of Python's.
    file = getattr(sys.modules.get(module), "__file__", None)
    return module.partition(".")[0] in sys.stdlib_module_names and (not file or file.startswith(sys.base_prefix))


def _member(owner: Any, name: str) -> Any:
    """Looked up without running any of the env's code."""
    member = inspect.getattr_static(owner, name, _MISSING)
    if inspect.ismemberdescriptor(member):
        return getattr(owner, name, _MISSING)
    return member


def _function_of(member: Any) -> FunctionType | None:
    for _ in range(8):
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, partial | cached_property):
            member = member.func
        elif isinstance(member, staticmethod | classmethod) or inspect.ismethod(member):
            member = member.__func__
        elif (wrapped := _member(member, "__wrapped__")) is not _MISSING:
            member = wrapped
        elif callable(member) and not isinstance(member, FunctionType | type):
            member = _member(member, "__call__")
    return member if isinstance(member, FunctionType) else None


def _definition(file: _File, function: FunctionType) -> Any:
    """Its `def`, or the statement that holds a lambda."""
    code = function.__code__
    for node in file.parents:
        if isinstance(node, ast.FunctionDef) and (node.name, _first_line(node)) == (code.co_name, code.co_firstlineno):
            return node
        if isinstance(node, ast.Lambda) and ("<lambda>", node.lineno) == (code.co_name, code.co_firstlineno):
            while not isinstance(node, ast.stmt):
                node = file.parents[node]
            return node
    return None


def _first_line(node: Any) -> int:
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def _defined_by(statement: ast.stmt) -> Iterator[str]:
    """The names of data that it sets. A class without methods, as an enum, is data."""
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        stored = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        yield from (node.id for node in stored if isinstance(node.ctx, ast.Store))
    elif isinstance(statement, ast.ClassDef) and not any(isinstance(s, ast.FunctionDef) for s in statement.body):
        yield statement.name


def _class_line(node: ast.ClassDef) -> str:
    return f"class {node.name}({', '.join(map(ast.unparse, node.bases))}):".replace("():", ":")


def _heading(module: str) -> str:
    return module.removeprefix("_task_")


def _joined(pieces: list[_Piece]) -> str:
    """Modules and classes come in the order of their first pieces, and what is in them in the order of its file."""
    modules: dict[str, dict[str, list[_Piece]]] = {}
    for piece in pieces:
        modules.setdefault(piece.heading, {"": []}).setdefault(piece.within, []).append(piece)
    parts = []
    for heading, classes in modules.items():
        blocks = []
        for within, members in classes.items():
            body = "\n\n".join(piece.text for piece in sorted(members, key=lambda piece: piece.line))
            blocks += [f"{within}\n{textwrap.indent(body, '    ')}" if within else body] if members else []
        parts.append(f"# Module {heading}\n" + "\n\n".join(blocks))
    return "\n\n\n".join(parts)


def _literal(name: str, value: Any, code: str, withheld: set[str | None], depth: int = 0) -> str | None:
    """Small plain data as Python. Text is shown only if the `code` has it too, as it may be a key or a path."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) and value.size <= 64 else value
    parts: list[str | None]
    if isinstance(value, bool | int | float | str):
        known = not isinstance(value, str) or re.search(rf"""["']{re.escape(value)}["']""", code)
        return repr(value) if known and str(value) not in withheld and not is_secret(name, str(value)) else None
    if depth > 3 or not isinstance(value, Mapping | list | tuple) or not 0 < len(value) <= 64:
        return None
    if isinstance(value, Mapping):
        keys = [key for key in value if _literal("", key, code, withheld, depth + 1)]
        parts = [_literal(str(key), value[key], code, withheld, depth + 1) for key in keys]
        pairs = [f"{key!r}: {part}" for key, part in zip(keys, parts, strict=True) if part]
        text = f"{{{', '.join(pairs + ['...'] * (len(pairs) < len(value)))}}}"
    else:
        parts = [_literal(name, each, code, withheld, depth + 1) for each in value]
        text = f"[{', '.join(part or '...' for part in parts)}]"
    return text if any(parts) and len(text) <= _LONGEST_VALUE else None
