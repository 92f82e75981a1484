"""Reading and editing a reward's text: its constants, its identity, the fields that it reads, and its exported form.

Nothing here runs the text.
"""

import ast
import math
import re
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import accumulate

from ..errors import InputError, RewardFault, suggest
from ..files import short_hash
from .syntax import FUNCTIONS, Place, blocks_of, clean, imports_in, is_implicit, parse, remove, start_of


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
            edits.append((start_of(nodes[name]), _end_of(nodes[name]), repr(new)))
    return _edited(source, edits)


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


def fingerprint(source: str) -> str:
    """A hash that two rewards share only if they behave alike. `1` and `1.0` differ, as dtypes follow them."""
    try:
        tree = clean(source).tree
        remove(tree, {node for node in imports_in(tree) if all(is_implicit(node, alias) for alias in node.names)})
        text = ast.dump(tree)
    except (RewardFault, ValueError):  # ValueError: an integer too long to print.
        text = ascii(source.strip())
    return short_hash(text, 16)


def names_read(source: str) -> set[str] | None:
    """Every attribute that a reward or a bare expression may read. None if only running it would tell."""
    for text in (source, f"({source}\n)"):
        try:
            return _attributes(clean(text).tree)
        except RewardFault:
            continue
    return None


def may_read(source: str, names: Collection[str]) -> bool:
    """Whether code or a bare expression reads one of the attributes `names`, or could for all that its text shows."""
    return bool(names) and ((read := names_read(source)) is None or not read.isdisjoint(names))


def _attributes(tree: ast.Module) -> set[str] | None:
    names, lookups, understood = set(), set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name):
                names.add(name)
            case ast.Name("getattr" | "hasattr"):
                lookups.add(node)
            case ast.Call(
                ast.Name("getattr" | "hasattr") as lookup, [ast.expr() as owner, ast.Constant(str(name)), *_]
            ):
                if not isinstance(owner, ast.Starred):
                    names.add(name)
                    understood.add(lookup)
    return names if lookups == understood else None


def standalone(source: str) -> str:
    """The text of a vetted reward as an ordinary module that needs only NumPy, with its comments."""
    cleaned, lines = clean(source), _lines_of(source)
    edits = []
    for block in blocks_of(parse(source)):
        changed = {node: cleaned.rewritten[start_of(node)] for node in block if start_of(node) in cleaned.rewritten}
        if len(changed) == len(block) and not any(changed.values()):
            changed[block[0]] = "pass"
        edits += [
            (start_of(node), _end_of(node), new) if new else _deletion(node, lines) for node, new in changed.items()
        ]
    return _with_header(_edited(source, edits), {name.id for name in cleaned.free})


def _with_header(source: str, free: set[str]) -> str:
    """Add what the sandbox supplies unasked, after the docstring and before the code."""
    tree = parse(source)
    annotated = any(getattr(node, "annotation", None) or getattr(node, "returns", None) for node in ast.walk(tree))
    wanted = {
        "from __future__ import annotations\n\n": annotated,
        "import math\n\n": "math" in free,
        "import numpy as np\n\n": "np" in free,
        "print = lambda *values, **options: None  # as in training\n\n": "print" in free,
    }
    header = "".join(line for line, needed in wanted.items() if needed)
    if not header:
        return source.lstrip("\r\n")
    if ast.get_docstring(tree) is None:
        return header + source.lstrip("\r\n")
    lines, (last, _) = _lines_of(source), _end_of(tree.body[0])
    if tree.body[1].lineno == last:  # Code follows the docstring on its line.
        return header + source
    return b"".join(lines[:last]).decode() + "\n" + header + b"".join(lines[last:]).decode().lstrip("\r\n")


def without_statements(source: str, statements: Collection[ast.stmt]) -> str:
    """The text without these statements of its syntax tree."""
    lines = _lines_of(source)
    return _edited(source, [_deletion(node, lines) for node in statements])


def _end_of(node: ast.stmt | ast.expr) -> Place:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def _lines_of(source: str) -> list[bytes]:
    # Bytes split only where the parser does; `str.splitlines` also splits at form feeds and the like.
    return source.encode().splitlines(keepends=True)


def _edited(source: str, edits: list[tuple[Place, Place, str]]) -> str:
    lines = _lines_of(source)
    text, starts = b"".join(lines), [0, 0, *accumulate(map(len, lines))]
    for (first, left), (last, right), new in sorted(edits, reverse=True):
        text = text[: starts[first] + left] + new.encode() + text[starts[last] + right :]
    return text.decode()


def _deletion(node: ast.stmt, lines: list[bytes]) -> tuple[Place, Place, str]:
    (first, left), (last, right) = start_of(node), _end_of(node)
    if not lines[first - 1][:left].strip() and re.fullmatch(rb"\s*;?\s*(#.*)?\s*", lines[last - 1][right:]):
        return (first, 0), (last + 1, 0), ""
    return start_of(node), _end_of(node), "pass"
