"""Running vetted reward code, with guards on what its syntax tree cannot show. For workers only."""

import ast
import builtins
import importlib
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from .allowed import BUILTINS, IMPLICIT, METHODS, MODULES, REFUSED
from .allowlist import is_plain_format, remedy_for, vet
from .findings import Finding, RewardFault
from .source import Import, binding, clean, compile_tree

FILENAME = "<reward>"

# These are not identifiers, so reward code can neither name nor rebind them.
_READ, _WRITABLE, _IMPORTED = "<read>", "<writable>", "<imported>"
# Harmless on any object that reward code can reach, so reading them costs no call.
_UNGUARDED = METHODS.union(*MODULES.values()).difference(REFUSED, {"at"})
_MISSING = object()


def load(
    source: str,
    fields: Collection[str] = (),
    entry: str = "reward",
    transform: Callable[[ast.Module], ast.Module] | None = None,
    extra: Mapping[str, object] = {},
) -> dict[str, Any]:
    """Vet and execute reward code, and return its namespace. Raises `RewardFault` if it is refused.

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
