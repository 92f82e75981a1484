"""The second barrier: running reward code in a worker, with guards on what its syntax tree cannot show.

Each fault becomes a finding.
"""

import ast
import builtins
import importlib
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from ..errors import Finding, InputError, RewardFault
from .allowlist import BUILTINS, IMPLICIT, METHODS, MODULES, REFUSED
from .combiners import COMBINERS
from .names import unknown_field
from .program import Memory, Reward, State, Terms, UnknownField
from .source import Import, binding, clean, compile_tree, names_read, parse_python
from .static_checks import ENTRIES, is_plain_format, remedy_for, vet, worded_for

FILENAME = "<reward>"

# These are not identifiers, so reward code can neither name nor rebind them.
_READ, _WRITABLE, _IMPORTED = "<read>", "<writable>", "<imported>"
# Harmless on any object that reward code can reach, so reading them costs no call.
_UNGUARDED = METHODS.union(*MODULES.values()).difference(REFUSED, {"at"})
_MISSING = object()
T = TypeVar("T")

CALL_SECONDS = 2.0
# Rewards are stored as float32 and their returns are squared by the normaliser.
LARGEST = 1e30


def load(
    source: str,
    fields: Collection[str] = (),
    transform: Callable[[ast.Module], ast.Module] | None = None,
    extra: Mapping[str, object] = {},
    entry: str = "reward",
) -> dict[str, Any]:
    """Vet and execute the code of a reward or a guide, and return its namespace. Raises `RewardFault` on refusal.

    `transform` may rewrite the cleaned tree to call the names in `extra`. A guard that trips later,
    while a function of the namespace runs, also raises `RewardFault`.
    """
    if findings := vet(source, fields, entry):
        raise RewardFault(findings[0])
    tree = clean(source).tree
    code = compile_tree(_Guards().visit(transform(tree) if transform else tree), FILENAME)
    offered = _offered()
    namespace = {
        "__name__": "reward",
        "__builtins__": _builtins(),
        _READ: _read,
        _WRITABLE: _writable,
        _IMPORTED: lambda path: offered[path] if path in offered else _lacking(path),
        **{name: offered[path] for name, path in IMPLICIT.items()},
        **extra,
    }
    exec(code, namespace)
    return namespace


class _Guards(ast.NodeTransformer):
    """Routes imports, writes to attributes and reads of unlisted attributes through the guards below."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = self.visit(node.value)
        if not isinstance(node.ctx, ast.Load):
            node.value = _call(_WRITABLE, node, node.value, ast.Constant(node.attr))
        elif node.attr not in _UNGUARDED and not is_plain_format(node):
            return _call(_READ, node, node.value, ast.Constant(node.attr))
        return node

    def visit_Import(self, node: Import) -> list[ast.stmt]:
        return [
            ast.copy_location(
                ast.Assign([ast.Name(name, ast.Store())], _call(_IMPORTED, node, ast.Constant(path))), node
            )
            for name, path in (binding(node, alias) for alias in node.names)
        ]

    visit_ImportFrom = visit_Import

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        # A pattern cannot hold a call, and only compares what it names.
        pattern, node.pattern = node.pattern, ast.MatchAs()
        self.generic_visit(node)
        node.pattern = pattern
        return node


def _call(guard: str, at: ast.AST, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(guard, ast.Load()), list(arguments), []), at)


class _Subset(ModuleType):
    """Stands for a module, and holds only its allowed names."""


def _offered() -> dict[str, Any]:
    """What can be imported, by dotted path. An allowed name that the installed version lacks is left out."""
    subsets = {path: _Subset(path) for path in MODULES}
    offered: dict[str, Any] = dict(subsets)
    for path, subset in subsets.items():
        real = vars(importlib.import_module(path))
        for name in MODULES[path] & real.keys():
            setattr(subset, name, offered.setdefault(f"{path}.{name}", real[name]))
    return offered


def _lacking(path: str) -> None:
    raise ImportError(f"The installed version has no {path}.")


def _builtins() -> dict[str, Any]:
    return {
        **{name: getattr(builtins, name) for name in BUILTINS},
        "getattr": _getattr,
        "hasattr": lambda owner, name: _getattr(owner, name, None) is not None,
        "setattr": lambda owner, name, value: setattr(_writable(owner, name), name, value),
        "print": lambda *values, **options: None,
        "__import__": _import_for_c_code,
    }


def _import_for_c_code(name: str, *_: object) -> None:
    """Methods such as `arr.sum()` import through their caller's builtins, then look in `sys.modules`."""
    package = name.partition(".")[0]
    if name not in sys.modules and (package == "numpy" or package in sys.stdlib_module_names):
        importlib.import_module(name)


def _is_record(owner: object) -> bool:
    return getattr(type(owner), "__reward_record__", False) is True


def _read(owner: Any, name: str) -> Any:
    if _is_record(owner):
        return getattr(owner, name)
    if name == "at" and isinstance(owner, np.ufunc):
        return _checked_at(owner)
    if isinstance(owner, _Subset):
        if name in MODULES[owner.__name__]:
            return getattr(owner, name)
    elif name in getattr(type(owner), "_fields", ()) or not hasattr(owner, name):
        return getattr(owner, name)  # A part of a result such as `svd`'s, or the usual AttributeError.
    reason = f": it {REFUSED[name]}" if name in REFUSED else ""
    raise _forbidden(f"`.{name}` of {_described(owner)} is not allowed{reason}.", remedy_for(name))


def _checked_at(ufunc: np.ufunc) -> Callable[..., None]:
    """`ufunc.at`, which in many versions of NumPy writes even to a read-only array."""

    def at(target: Any, *arguments: Any) -> None:
        if isinstance(target, np.ndarray) and not target.flags.writeable:
            raise ValueError("output array is read-only")
        ufunc.at(target, *arguments)

    return at


def _writable(owner: object, name: str) -> object:
    # NumPy's functions accept attributes too, and are shared with every later job of this worker.
    if not _is_record(owner):
        remedy = "Declare what must last between steps in `MEMORY`, and keep it in `mem`."
        raise _forbidden(f"`.{name}` of {_described(owner)} may not be set.", remedy)
    _require_public(name)
    return owner


def _getattr(owner: object, name: str, default: object = _MISSING) -> Any:
    if not _is_record(owner):
        message = f"`getattr` and `hasattr` work only on the state and the memory, not on {_described(owner)}."
        raise _forbidden(message, "Write the name out.")
    _require_public(name)
    try:
        return getattr(owner, name)
    except (AttributeError, RewardFault) as error:
        if default is _MISSING or (isinstance(error, RewardFault) and error.finding.code != "unknown-field"):
            raise
        return default


def _require_public(name: object) -> None:
    if isinstance(name, str) and name.startswith("_"):
        raise _forbidden(f"The attribute `{name}` is private.", "Use no name that starts with an underscore.")


def _described(owner: object) -> str:
    return f"`{owner.__name__}`" if isinstance(owner, _Subset) else f"a value of type `{type(owner).__name__}`"


def _forbidden(message: str, remedy: str) -> RewardFault:
    lines = (line for frame, line in traceback.walk_stack(sys._getframe()) if frame.f_code.co_filename == FILENAME)
    return RewardFault(Finding("forbidden", message, remedy, line=next(lines, None)))


class _Overran(BaseException):
    """Raised inside reward code by the timer."""


class Guarded:
    """Code behind the allow-list, whose function is `entry`. `reads` are the fields that it may read.

    Within `_guard`, every fault becomes a `RewardFault` with its line.
    """

    entry = "reward"

    def __init__(self, source: str, fields: Collection[str]) -> None:
        self.source, self._fields = source, fields
        names = names_read(source)
        self.reads = [name for name in fields if names is None or name in names]
        self._timed = threading.current_thread() is threading.main_thread()
        if sys.platform != "win32" and self._timed:
            signal.signal(signal.SIGPROF, _overrun)

    def line_of(self, term: str | None) -> int | None:
        """The line that names a term; for a bare array, the last `return`."""
        tree = parse_python(self.source)
        # One file may hold both a reward and a guide.
        other = ENTRIES.keys() - {self.entry}
        nodes = [node for top in tree.body if getattr(top, "name", None) not in other for node in ast.walk(top)]
        naming = [n.lineno for n in nodes if isinstance(n, ast.Constant) and term and n.value == term]
        naming += [n.lineno for n in nodes if isinstance(n, ast.keyword) and term and n.arg == term]
        return max(naming or [n.lineno for n in nodes if isinstance(n, ast.Return)], default=None)

    def _guard(self, function: Callable[..., T], *args: Any) -> T:
        try:
            self._set_timer(CALL_SECONDS)
            try:
                return function(*args)
            finally:
                self._set_timer(0)
        except (Exception, _Overran) as error:
            finding = worded_for(self.entry, self._explain(error))
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == FILENAME]
            line = finding.line or (frames[-1].lineno if frames else None)
            if line is None and finding.code not in ("syntax", "forbidden"):
                line = self.line_of(finding.term)
            raise RewardFault(replace(finding, line=line)) from None

    def _set_timer(self, seconds: float) -> None:
        """It counts CPU time, so that a busy machine cannot change a verdict. Windows has only the deadline."""
        if sys.platform != "win32" and self._timed:
            signal.setitimer(signal.ITIMER_PROF, seconds)

    def _explain(self, error: BaseException) -> Finding:
        said = f"{type(error).__name__}: {str(error)[:300].strip().rstrip('.')}."
        if isinstance(error, RewardFault):
            return error.finding
        if isinstance(error, _Overran):
            remedy = "It runs at every step: use array operations, and only short loops that always end."
            return Finding("timeout", f"One call ran for more than {CALL_SECONDS:g} s.", remedy)
        if isinstance(error, UnknownField):
            return unknown_field(error.name or "", self._fields)
        if "read-only" in said:
            remedy = "Build a new array instead: `x = s.a - s.b`, `np.where(...)` or `.copy()`."
            return Finding("mutates-input", "It writes into `s` or `prev`, which are read-only.", remedy)
        if "truth value of an array" in said or "converted to Python scalars" in said:
            return Finding("crash", said, "Every field holds N envs: use np.where, & and | in place of if, and, or.")
        if "broadcast" in said or "too many indices" in said:
            return Finding("shape", said, "Check the fields' shapes: the first axis is the env. Index as x[:, 0].")
        return Finding("crash", said, "Correct that line; the code runs in NumPy on arrays of N envs.")

    def _inputs(self, s: State, env: int) -> str:
        """Such as `, where s.x = 0.5`."""
        shown = ", ".join(
            f"s.{field} = {np.array2string(np.asarray(vars(s)[field][env]), precision=4, threshold=8)}"
            for field in self.reads[:8]
        )
        return f", where {shown}" if shown else ""


class GuardedReward(Guarded, Reward):
    """A reward loaded behind the allow-list. Its terms come as `combiner` transforms them."""

    def __init__(
        self,
        source: str,
        fields: Collection[str],
        transform: Callable[[ast.Module], ast.Module] | None = None,
        extra: Mapping[str, object] = {},
        combiner: str = "sum",
    ) -> None:
        Guarded.__init__(self, source, fields)
        self._transform = COMBINERS[combiner].transform
        # Under a method, the latest step's terms as the code itself gave them.
        self.designed_terms: Terms = {}
        namespace = self._guard(load, source, fields, transform, extra)
        self._guard(Reward.__init__, self, namespace["reward"], namespace.get("MEMORY"))

    def terms(self, s: State, prev: State, mem: Memory) -> Terms:
        terms = self.raw_terms(s, prev, mem)
        self.require_finite(terms, s, prev)
        return self._transform(terms)

    def require_finite(self, terms: Terms, s: State, prev: State) -> None:
        values = np.concatenate(list(terms.values()))
        if np.count_nonzero(np.abs(values) < LARGEST) < len(values):
            raise self._non_finite(terms, s, prev)

    def raw_terms(self, s: State, prev: State, mem: Memory) -> Terms:
        """As the code returns them, finite or not."""
        return self._guard(super().terms, s, prev, mem)

    def _non_finite(self, terms: Terms, s: State, prev: State) -> Exception:
        name, values = next((name, v) for name, v in terms.items() if not np.abs(v).max() < LARGEST)
        env = int(np.argmax(~(np.abs(values) < LARGEST)))
        for field in self.reads:
            if np.isnan(vars(s)[field][env]).any() or np.isnan(vars(prev)[field][env]).any():
                where = f"The field `{field}` is NaN at step {s.step[env]} or just before"
                return InputError("diverged", f"{where}. The env or the task's field is at fault, not the reward.")
        message = f"`{name}` is {values[env]:g} at step {s.step[env]}{self._inputs(s, env)}."
        remedy = "Guard divisions, logs and roots, and do not subtract from a memory that starts at infinity."
        return RewardFault(Finding("non-finite", message, remedy, name, self.line_of(name)))


def guarded_expression(text: str, fields: Collection[str]) -> Callable[[State, State], Any]:
    """An expression over `s` and `prev` under the guards of a reward. Its value is left as it comes."""
    code = GuardedReward(f"def reward(s, prev):\n    return ({text}\n)", fields)
    memory = code.memory(0)
    return lambda s, prev: code._guard(code, s, prev, memory)


def _overrun(*_: object) -> None:
    raise _Overran
