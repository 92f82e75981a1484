"""The task's batched code: field expressions, measures and end rules, and the check for NaN in what they read."""

import ast
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ..errors import InputError, RewardFault, suggest
from ..reward.program import Program, State, UnknownField, asarray
from ..task.references import is_reference, split_reference
from .loading import Loader, blame
from .sim import Arrays
from .spaces import canonical

_PURE_MODULES = {"__future__", "collections", "dataclasses", "functools", "math", "numpy", "scipy", "typing"}
# An expression is also run on one env alone: in so many first calls, and in one of so many later ones.
_FIRST_CHECKED, _CHECKED_EVERY = 6, 61
_NAN_AWARE = ("isnan", "isfinite", "fmin", "fmax")
_BATCHED = "The first axis of every field is the env: index as s.obs[:, 0] and reduce with axis=-1."


class Formula:
    """An expression over `s` and `prev`, or a `file.py:function` with its own memory.

    `reads` holds the fields that it may need: just those if `exact`, or else perhaps too many, never too few.
    """

    def __init__(
        self, key: str, text: str, loader: Loader, fields: Collection[str], num_envs: int, drafted: bool = False
    ) -> None:
        self.key, self._fields = key, fields
        try:
            if is_reference(text):
                function, module = loader.function(text)
                tree = ast.parse(loader.path(split_reference(text)[0]).read_bytes())
                self.program = Program(function, getattr(module, "MEMORY", None))
            else:
                source = f"lambda s, prev: ({text}\n)"
                tree = ast.parse(source)
                self.program = Program(_sandboxed(text, fields) if drafted else eval(source, {"np": np, "math": math}))
                self._require_known_fields(tree)
            self.memory = self.program.memory(num_envs)
        except RewardFault as fault:
            raise self._refuse(fault) from None
        named = None if is_reference(text) else _fields_named(tree)
        self.exact = named is not None
        self.reads = _fields_read(tree, fields) if named is None else named
        self.nan_expected = _asked_about_nan(tree)
        self._deterministic, self._calls = not (is_reference(text) or "np.random" in text), 0

    def __call__(self, s: State, prev: State) -> np.ndarray:
        """One value for each env."""
        value = self._evaluate(s, prev)
        self._calls += 1
        due = self._calls <= _FIRST_CHECKED or not self._calls % _CHECKED_EVERY
        if due and self._deterministic and isinstance(value, np.ndarray):
            self._require_independence(s, prev, value, -self._calls % len(value))
        return value

    def _evaluate(self, s: State, prev: State) -> np.ndarray:
        count = len(s.step)
        try:
            returned = self.program(s, prev, self.memory)
            value = asarray(returned)
        except UnknownField as error:
            raise self._unknown(error.name or "") from None
        except RewardFault as fault:
            raise self._refuse(fault) from None
        except Exception as error:
            raise blame("bad-task", f"`{self.key}`", error, self._remedy(error)) from None
        if value.dtype.kind not in "biuf":
            raise InputError("bad-task", f"`{self.key}` gave {returned!r:.60}, not one array of numbers or flags.")
        if not self.reads and (self.exact or value.ndim == 0):
            value = np.broadcast_to(value, (count, *value.shape))
        elif value.ndim == 0 and count == 1:
            value = value[None]
        if value.shape[:1] != (count,):
            raise self._misshapen(value, count)
        return canonical(value)

    def scalar(self, s: State, prev: State) -> np.ndarray:
        value = self(s, prev)
        if value.ndim == 1:
            return value
        if value.size != len(value):
            raise self._misshapen(value, len(value))
        return value.reshape(-1)

    def test(self, s: State, prev: State) -> np.ndarray:
        """Flags, or whole numbers that count as true above zero."""
        value = self.scalar(s, prev)
        if value.dtype.kind == "b":
            return value
        if value.dtype.kind == "f" and np.count_nonzero(odd := value != np.rint(value)):
            message = f"`{self.key}` gave {value[odd][0]:.4g}, not true or false. Compare it, as in `s.distance < 0.1`."
            raise InputError("bad-task", message)
        return value > 0

    def restart(self, ids: np.ndarray) -> None:
        self.memory._restart(ids)

    def _require_known_fields(self, tree: ast.AST) -> None:
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(ast.Name("s" | "prev"), name) if name not in self._fields:
                    raise self._unknown(name)

    def _require_independence(self, s: State, prev: State, value: np.ndarray, env: int) -> None:
        """A reduction without `axis` mixes the envs, yet may broadcast back to the right shape."""
        own = slice(env, env + 1)
        alone = self._evaluate(*(State({name: rows[own] for name, rows in vars(x).items()}) for x in (s, prev)))
        if alone.shape != value[own].shape or not np.allclose(alone, value[own], equal_nan=True):
            raise InputError("bad-task", f"`{self.key}` gives one env a value that depends on the others. {_BATCHED}")

    def _remedy(self, error: Exception) -> str:
        if isinstance(error, NameError):
            if error.name in self._fields:
                return f"A field is read as `s.{error.name}`."
            return "An expression sees `s`, `prev`, `np` and `math`. To read `info` or `env`, add a field with `from`."
        if "truth value of an array" in str(error) or "'bitwise_" in str(error):
            return "Fields hold all envs at once: write (a < b) & (c < d), with | and ~, not `and`, `or` and `not`."
        if "Python scalars" in str(error):
            return "Fields hold all envs at once: use the function from `np`, not from `math`."
        if "'State' object is not subscriptable" in str(error):
            return "A field is read as `s.name`."
        return _BATCHED if isinstance(error, IndexError) or "broadcast" in str(error) else ""

    def _unknown(self, name: str) -> InputError:
        hint = suggest(name, set(self._fields) - {name})
        return InputError("bad-task", f"`{self.key}` reads `{name}`, which is not a field that it can see. {hint}")

    def _refuse(self, fault: RewardFault) -> InputError:
        return InputError("bad-task", f"`{self.key}`: {fault.finding.message} {fault.finding.remedy}")

    def _misshapen(self, value: np.ndarray, count: int) -> InputError:
        problem = f"`{self.key}` has shape {value.shape} for {count} envs, but needs a value for each env."
        return InputError("bad-task", f"{problem} {_BATCHED}")


def _sandboxed(expression: str, fields: Collection[str]) -> Callable[..., Any]:
    from ..reward.sandbox import guarded_expression  # An export has no copy of it, and never comes here.

    return guarded_expression(expression, fields)


def _asked_about_nan(tree: ast.AST) -> set[str]:
    """The fields that reach a call such as `np.isnan`, directly or through variables and helpers."""
    sources: dict[str, list[ast.expr]] = defaultdict(list)
    calls = [(ast.unparse(node.func).rpartition(".")[2], node) for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node in ast.walk(tree):
        match node:
            case ast.Assign([target], value) | ast.NamedExpr(target, value):
                for name in (part.id for part in ast.walk(target) if isinstance(part, ast.Name)):
                    sources[name].append(value)
            case ast.FunctionDef(function, ast.arguments(args=parameters)):
                for arguments in (call.args for called, call in calls if called == function):
                    for parameter, argument in zip(parameters, arguments, strict=False):
                        sources[parameter.arg].append(argument)
    waiting = [part for name, call in calls if name.startswith("nan") or name in _NAN_AWARE for part in call.args]
    fields = set()
    while waiting:
        for node in ast.walk(waiting.pop()):
            fields |= {node.attr} if isinstance(node, ast.Attribute) else set()
            waiting += sources.pop(node.id, []) if isinstance(node, ast.Name) else []
    return fields


def _fields_named(tree: ast.AST) -> set[str] | None:
    """The fields in an expression, or None if it uses `s` or `prev` in any way but `s.name`."""
    records = {node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in ("s", "prev")}
    reads = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.value in records]
    return {node.attr for node in reads} if len(reads) == len(records) else None


def _fields_read(tree: ast.AST, fields: Collection[str]) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name):
                names.add(name)
            case ast.Name("getattr" | "hasattr" | "vars"):
                return set(fields)
            case ast.Import(modules) if {m.name.split(".")[0] for m in modules} - _PURE_MODULES:
                return set(fields)
            case ast.ImportFrom(module) if (module or "").split(".")[0] not in _PURE_MODULES:
                return set(fields)
    return names & set(fields)


class NanInputs:
    """Follows NaN in the fields `names` through one step's formulas."""

    def __init__(self, names: list[str], values: Arrays, before: Arrays, live: np.ndarray | None) -> None:
        self._names, self._live = names, live
        # For `s` and for `prev`: what to say of each field that is NaN, or was worked out from one that is.
        self._causes = [self._nan_among(names, each) for each in (values, before)]

    def derive(self, name: str, formula: Formula, s: State, prev: State) -> np.ndarray:
        """The value of the field `name`."""
        value, cause = self._run(formula, formula, s, prev)
        if name in self._names:
            self._causes[0] |= {name: cause} if cause else self._nan_among([name], {name: value, "step": s.step})
        return value

    def measure(
        self, formula: Formula, call: Callable[[State, State], np.ndarray], s: State, prev: State
    ) -> np.ndarray:
        value, cause = self._run(formula, call, s, prev)
        if cause:
            remedy = "Mend the field, or say what NaN means there, with np.isnan or np.nan_to_num."
            raise InputError("bad-field", f"{cause}, and `{formula.key}` reads it. {remedy}")
        return value

    def _run(
        self, formula: Formula, call: Callable[[State, State], np.ndarray], s: State, prev: State
    ) -> tuple[np.ndarray, str | None]:
        if not any(self._causes):
            return call(s, prev), None
        reads: list[tuple[str, str]] = []
        value = call(
            *(_logging_reads(state, causes, reads) for state, causes in zip((s, prev), self._causes, strict=True))
        )
        return value, next((cause for name, cause in reads if name not in formula.nan_expected), None)

    def _nan_among(self, names: list[str], values: Arrays) -> dict[str, str]:
        causes = {}
        for name in names:
            if (array := values.get(name)) is None or array.dtype.kind != "f" or not (nan := np.isnan(array)).any():
                continue
            if (present := values.get(f"{name}_present")) is not None and present.shape == nan.shape[:2]:
                nan[~present] = False  # Padding may be NaN on purpose.
            rows = nan.reshape(len(nan), -1).any(axis=1) & (True if self._live is None else self._live)
            if rows.any():
                causes[name] = f"The field `{name}` is NaN at step {values['step'][rows.argmax()]}"
        return causes


def _logging_reads(state: State, causes: Mapping[str, str], reads: list[tuple[str, str]]) -> State:
    class LoggingState(State):
        def __getattribute__(self, name: str) -> Any:
            reads.extend([(name, causes[name])] if name in causes else [])
            return super().__getattribute__(name)

    return LoggingState(vars(state))
