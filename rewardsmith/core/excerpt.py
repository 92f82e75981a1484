"""The part of a Python file that one function needs."""

import ast


def excerpt(source: str, function: str) -> str | None:
    """A top-level function with the constants and helpers that it uses, and none of the file's other code.

    The file may also hold the env and its own reward, so a function that reaches into a class gives None.
    """
    defined: dict[str, list[ast.stmt]] = {}
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            defined.setdefault(statement.name, []).append(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    defined.setdefault(node.id, []).append(statement)
    kept: set[ast.stmt] = set()
    waiting = [function, "MEMORY"]
    while waiting:
        for statement in defined.pop(waiting.pop(), []):
            kept.add(statement)
            waiting += _outer_names(statement)
    if not any(isinstance(s, ast.FunctionDef) for s in kept) or any(isinstance(s, ast.ClassDef) for s in kept):
        return None
    text = ""
    for statement in sorted(kept, key=lambda statement: statement.lineno):
        gap = "\n" if isinstance(statement, ast.FunctionDef) else ""
        text += gap + _text(statement, source) + "\n"
    return text.strip()


def _outer_names(statement: ast.stmt) -> set[str]:
    """The top-level names that it reads. A local called `reward` must not bring in the function of that name."""
    nodes = list(ast.walk(statement))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    if isinstance(statement, ast.FunctionDef):
        names -= {node.arg for node in nodes if isinstance(node, ast.arg)}
        names -= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return names


def _text(statement: ast.stmt, source: str) -> str:
    """As written, with the comment that ends its last line but no statement that shares the line."""
    decorators = "".join(f"@{ast.unparse(node)}\n" for node in getattr(statement, "decorator_list", ()))
    last = source.encode().splitlines()[(statement.end_lineno or statement.lineno) - 1]
    rest = last[statement.end_col_offset :].decode()
    return f"{decorators}{ast.get_source_segment(source, statement)}{rest if rest.lstrip().startswith('#') else ''}"
