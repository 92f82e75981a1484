"""Reading and changing the tunable constants in a reward's text."""

import ast
import math
import sys
from collections import Counter
from collections.abc import Mapping

from .cleaning import FUNCTIONS, clean
from .edits import edited, end_of, start_of
from .errors import InputError, suggest
from .findings import RewardFault


def constants(source: str) -> dict[str, float]:
    """The tunable constants: upper-case names that the top level sets, once, to a plain number."""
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
    return edited(source, edits) if edits else source


def _constant_nodes(source: str) -> dict[str, ast.expr]:
    try:
        statements = [node for node in clean(source).tree.body if not isinstance(node, FUNCTIONS)]
    except RewardFault:
        return {}
    names = (node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name))
    times_set = Counter(name.id for name in names if not isinstance(name.ctx, ast.Load))
    pairs = (pair for node in statements for pair in _assigned(node))
    return {name: value for name, value in pairs if name.isupper() and times_set[name] == 1 and _is_number(value)}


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
