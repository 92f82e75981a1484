"""A reward's tunable constants: reading them from its text, and writing new values into it."""

import ast
import math
import sys
from collections import Counter
from collections.abc import Mapping

from ..errors import InputError, RewardFault, suggest
from .editing import edited, end_of
from .source import FUNCTIONS, clean, free_names, names_in, start_of, statements_needed


def constants(source: str) -> dict[str, float]:
    """The tunable constants: upper-case names that the top level sets, once, to a plain number.

    Those that only a guide in the same file reads are left out.
    """
    return {name: float(ast.literal_eval(node)) for name, node in _constant_nodes(source).items()}


def with_constants(source: str, values: Mapping[str, float]) -> str:
    """The same text with some of its constants changed. An integer stays one if its new value is whole."""
    nodes = _constant_nodes(source)
    edits = []
    for name, value in values.items():
        if name not in nodes:
            raise InputError("unknown-constant", f"The reward has no constant `{name}`. {suggest(name, nodes)}")
        if not math.isfinite(value):
            raise InputError("bad-constant", f"The constant `{name}` must be a finite number, not {value}.")
        old = ast.literal_eval(nodes[name])
        if value != float(old):
            new = int(value) if isinstance(old, int) and value == int(value) else float(value)
            edits.append((start_of(nodes[name]), end_of(nodes[name]), repr(new)))
    return edited(source, edits)


def _constant_nodes(source: str) -> dict[str, ast.expr]:
    try:
        tree = clean(source).tree
    except RewardFault:
        return {}
    statements = [node for node in tree.body if not isinstance(node, FUNCTIONS)]
    names = (node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name))
    times_set = Counter(name.id for name in names if not isinstance(name.ctx, ast.Load))
    guides_own = _names_needed(tree, "guide") - _names_needed(tree, "reward", "MEMORY")
    pairs = (pair for node in statements for pair in _assigned(node) if pair[0] not in guides_own)
    return {name: value for name, value in pairs if name.isupper() and times_set[name] == 1 and _is_number(value)}


def _names_needed(tree: ast.Module, *roots: str) -> set[str]:
    """The names that the top-level definitions of `roots` read, directly or through others."""
    definitions: dict[str, list[ast.stmt]] = {}
    for node in tree.body:
        for name in [node.name] if isinstance(node, ast.FunctionDef) else names_in(node, ast.Store):
            definitions.setdefault(name, []).append(node)
    return {name for node in statements_needed(roots, definitions) for name in free_names(node)}


def _assigned(node: ast.stmt) -> list[tuple[str, ast.expr]]:
    match node:
        case ast.Assign([ast.Name(name)], value):
            return [(name, value)]
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            return [(target.id, value) for target, value in pairs if isinstance(target, ast.Name)]
    return []


def _is_number(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value) | ast.UnaryOp(ast.USub() | ast.UAdd(), ast.Constant(value)):
            return isinstance(value, int | float) and not isinstance(value, bool) and value <= sys.float_info.max
    return False
