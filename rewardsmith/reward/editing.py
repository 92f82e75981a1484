"""Editing a reward's text in place, so that its comments and layout stay."""

import ast
import re
from collections.abc import Collection
from itertools import accumulate

from .source import Place, blocks_of, clean, parse, start_of


def standalone(source: str) -> str:
    """The text of a vetted reward as an ordinary module that needs only NumPy, with its comments."""
    cleaned, lines = clean(source), _lines_of(source)
    edits = []
    for block in blocks_of(parse(source)):
        changed = {node: cleaned.rewritten[start_of(node)] for node in block if start_of(node) in cleaned.rewritten}
        if len(changed) == len(block) and not any(changed.values()):
            changed[block[0]] = "pass"
        edits += [
            (start_of(node), end_of(node), new) if new else _deletion(node, lines) for node, new in changed.items()
        ]
    return _with_header(edited(source, edits), {name.id for name in cleaned.free})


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
    lines, (last, _) = _lines_of(source), end_of(tree.body[0])
    if tree.body[1].lineno == last:  # Code follows the docstring on its line.
        return header + source
    return b"".join(lines[:last]).decode() + "\n" + header + b"".join(lines[last:]).decode().lstrip("\r\n")


def without_statements(source: str, statements: Collection[ast.stmt]) -> str:
    """The text without these statements of its syntax tree."""
    lines = _lines_of(source)
    return edited(source, [_deletion(node, lines) for node in statements])


def end_of(node: ast.stmt | ast.expr) -> Place:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def _lines_of(source: str) -> list[bytes]:
    # Bytes split only where the parser does; `str.splitlines` also splits at form feeds and the like.
    return source.encode().splitlines(keepends=True)


def edited(source: str, edits: list[tuple[Place, Place, str]]) -> str:
    lines = _lines_of(source)
    text, starts = b"".join(lines), [0, 0, *accumulate(map(len, lines))]
    for (first, left), (last, right), new in sorted(edits, reverse=True):
        text = text[: starts[first] + left] + new.encode() + text[starts[last] + right :]
    return text.decode()


def _deletion(node: ast.stmt, lines: list[bytes]) -> tuple[Place, Place, str]:
    (first, left), (last, right) = start_of(node), end_of(node)
    if not lines[first - 1][:left].strip() and re.fullmatch(rb"\s*;?\s*(#.*)?\s*", lines[last - 1][right:]):
        return (first, 0), (last + 1, 0), ""
    return start_of(node), end_of(node), "pass"
