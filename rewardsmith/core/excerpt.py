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
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    defined.setdefault(node.id, []).append(statement)
    kept: set[ast.stmt] = set()
    waiting = [function, "MEMORY"]
    while waiting:
        for statement in defined.pop(waiting.pop(), []):
            kept.add(statement)
            waiting += [node.id for node in ast.walk(statement) if isinstance(node, ast.Name)]
    if not any(isinstance(s, ast.FunctionDef) for s in kept) or any(isinstance(s, ast.ClassDef) for s in kept):
        return None
    lines, text = source.split("\n"), ""
    for statement in sorted(kept, key=lambda statement: statement.lineno):
        gap = "\n" if isinstance(statement, ast.FunctionDef) else ""
        text += gap + "\n".join(lines[statement.lineno - 1 : statement.end_lineno]) + "\n"
    return text.strip()
