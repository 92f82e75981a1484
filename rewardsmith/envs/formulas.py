"""The task's batched code: field expressions, measures and end rules."""

import ast
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ..core.errors import InputError, suggest
from ..core.findings import RewardFault
from ..core.references import is_reference, split_reference
from ..core.reward import Program
from ..core.state import State, UnknownField
from .loading import Loader, blame
from .spaces import canonical

_PURE_MODULES = {"__future__", "collections", "dataclasses", "functools", "math", "numpy", "scipy", "typing"}


class Formula:
    """An expression over `s` and `prev`, or a `file.py:function` with its own memory.

    `reads` holds the fields that it may need; for a file that may be too many, never too few.
    """

    def __init__(
        self, key: str, text: str, loader: Loader, fields: Collection[str], num_envs: int, drafted: bool = False
    ) -> None:
        self.key, self._fields = key, fields
        try:
            if is_reference(text):
                function, module = loader.function(text)
                tree = ast.parse(loader.path(split_reference(text)[0]).read_bytes())
                self._program = Program(function, getattr(module, "MEMORY", None))
            else:
                source = f"lambda s, prev: ({text}\n)"
                tree = ast.parse(source)
                self._program = Program(_confined(text, fields) if drafted else eval(source, {"np": np, "math": math}))
                self._require_known_fields(tree)
            self._memory = self._program.memory(num_envs)
        except RewardFault as fault:
            raise self._refuse(fault) from None
        self.reads = _fields_read(tree, fields)

    def __call__(self, s: State, prev: State) -> np.ndarray:
        """One value for each env."""
        count = len(s.step)
        try:
            value = np.asarray(self._program(s, prev, self._memory))
        except UnknownField as error:
            raise self._unknown(error.name or "") from None
        except RewardFault as fault:
            raise self._refuse(fault) from None
        except Exception as error:
            raise blame("bad-task", f"`{self.key}`", error) from None
        if value.ndim == 0 and not self.reads:
            value = np.full(count, value)
        if value.dtype.kind not in "biuf":
            raise InputError("bad-task", f"`{self.key}` gave {value.dtype} values, not numbers.")
        if value.shape[:1] != (count,):
            raise self._misshapen(value, count)
        return canonical(value)

    def scalar(self, s: State, prev: State) -> np.ndarray:
        value = self(s, prev)
        if value.size != len(value):
            raise self._misshapen(value, len(value))
        return value.reshape(-1)

    def test(self, s: State, prev: State) -> np.ndarray:
        return self.scalar(s, prev) > 0

    def restart(self, ids: np.ndarray) -> None:
        self._memory._restart(ids)

    def _require_known_fields(self, tree: ast.AST) -> None:
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(ast.Name("s" | "prev"), name) if name not in self._fields:
                    raise self._unknown(name)

    def _unknown(self, name: str) -> InputError:
        hint = suggest(name, set(self._fields) - {name})
        return InputError("bad-task", f"`{self.key}` reads `{name}`, which is not a field that it can see. {hint}")

    def _refuse(self, fault: RewardFault) -> InputError:
        return InputError("bad-task", f"`{self.key}`: {fault.finding.message} {fault.finding.remedy}")

    def _misshapen(self, value: np.ndarray, count: int) -> InputError:
        return InputError(
            "bad-task",
            f"`{self.key}` has shape {value.shape} for {count} envs, but needs a value for each env. "
            "The first axis of every field is the env: index as s.obs[:, 0] and reduce with axis=-1.",
        )


def _confined(expression: str, fields: Collection[str]) -> Callable[..., Any]:
    from ..core.sandboxed import load

    return load(f"def reward(s, prev):\n    return ({expression}\n)", fields)["reward"]


def _fields_read(tree: ast.AST, fields: Collection[str]) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name):
                names.add(name)
            case ast.Name("getattr" | "vars"):
                return set(fields)
            case ast.Import(modules) if {m.name.split(".")[0] for m in modules} - _PURE_MODULES:
                return set(fields)
            case ast.ImportFrom(module) if (module or "").split(".")[0] not in _PURE_MODULES:
                return set(fields)
    return names & set(fields)
