"""Parsing and compiling a reward's or an expression's text, with each fault as a finding. Nothing here runs it."""

import ast
import threading
import warnings
from types import CodeType

from .allowed import MAX_BYTES, MAX_DEPTH
from .findings import Finding, RewardFault

# The filters that silence the compiler's warnings belong to the whole process.
_COMPILING = threading.Lock()


def parse(source: str) -> ast.Module:
    """The syntax tree, small and shallow enough to walk recursively. Raises `RewardFault` otherwise."""
    if (size := len(source.encode(errors="replace"))) > MAX_BYTES:
        message = f"The code has {size:,} bytes, and the limit is {MAX_BYTES:,}."
        raise RewardFault(Finding("forbidden", message, "Write a shorter reward."))
    if "\0" in source:
        line = source.count("\n", 0, source.index("\0")) + 1
        raise RewardFault(Finding("syntax", "The code holds a null byte.", "Send plain UTF-8 text.", line=line))
    tree = _compile(source.removeprefix("\ufeff"), "<source>", ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise _too_deep(getattr(level[0], "lineno", None))
    return tree


def compile_tree(tree: ast.Module, filename: str) -> CodeType:
    """Compile without running. Some syntax errors, such as a `return` outside a function, show only now."""
    code = _compile(ast.fix_missing_locations(tree), filename, 0)
    assert isinstance(code, CodeType)
    return code


def why_no_expression(text: str) -> str | None:
    """Why `text` is not one expression within the limits of a reward. It may span lines and end in a comment."""
    try:
        compile_tree(parse(f"(\n{text}\n)"), "<source>")
    except RewardFault as fault:
        return fault.finding.message
    try:
        parse(f"[{text}\n]")
    except RewardFault:  # Such as `a), (b`, which fits only between round brackets.
        return "It closes a bracket that it has not opened."
    return None


def _compile(code: str | ast.Module, filename: str, flags: int) -> object:
    try:
        with _COMPILING, warnings.catch_warnings(action="ignore"):
            return compile(code, filename, "exec", flags, dont_inherit=True, optimize=0)
    except SyntaxError as error:
        evidence = f": `{error.text.strip()[:120]}`" if error.text and error.text.strip() else ""
        remedy = "Send the whole reward as valid Python."
        raise RewardFault(Finding("syntax", f"{error.msg}{evidence}.", remedy, line=error.lineno)) from None
    except ValueError as error:
        raise RewardFault(Finding("syntax", f"The code cannot be read: {error}.", "Send plain UTF-8 text.")) from None
    except (RecursionError, MemoryError):
        raise _too_deep(None) from None


def _too_deep(line: int | None) -> RewardFault:
    message = f"The code is nested more than {MAX_DEPTH} levels deep."
    return RewardFault(Finding("syntax", message, "Split long expressions into named steps.", line=line))
