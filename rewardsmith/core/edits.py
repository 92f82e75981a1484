"""Changing spans of Python text while the rest, comments included, stays as it was written."""

import ast
import re
from itertools import accumulate

# A place in the text, as the parser counts: lines from 1, columns in UTF-8 bytes.
Place = tuple[int, int]


def start_of(node: ast.stmt | ast.expr) -> Place:
    return node.lineno, node.col_offset


def end_of(node: ast.stmt | ast.expr) -> Place:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def lines_of(source: str) -> list[bytes]:
    # Bytes split only where the parser does; `str.splitlines` also splits at form feeds and the like.
    return source.removeprefix("\ufeff").encode().splitlines(keepends=True)


def edited(source: str, edits: list[tuple[Place, Place, str]]) -> str:
    lines = lines_of(source)
    text, starts = b"".join(lines), [0, 0, *accumulate(map(len, lines))]
    for (first, left), (last, right), new in sorted(edits, reverse=True):
        text = text[: starts[first] + left] + new.encode() + text[starts[last] + right :]
    return text.decode()


def deletion(node: ast.stmt, lines: list[bytes]) -> tuple[Place, Place, str]:
    (first, left), (last, right) = start_of(node), end_of(node)
    if not lines[first - 1][:left].strip() and re.fullmatch(rb"\s*;?\s*(#.*)?\s*", lines[last - 1][right:]):
        return (first, 0), (last + 1, 0), ""
    return start_of(node), end_of(node), "pass"
