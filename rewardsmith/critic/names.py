"""Finding misspelt fields without running the code, since a rare branch may never run in a check."""

import ast
from collections.abc import Collection, Iterator

from ..core.findings import Finding
from ..core.guarded import unknown_field


def unknown_fields(tree: ast.Module, fields: Collection[str]) -> list[Finding]:
    """Attributes of `s` and `prev` that are no fields, followed into the helpers that are given either."""
    defined = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    names = [function.name for function in defined]
    functions = {function.name: function for function in defined if names.count(function.name) == 1}
    entry = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "reward"][-1]
    waiting = [(entry, name) for name in _parameters(entry)[:2]]
    seen = set(waiting)
    found: dict[str, int] = {}
    while waiting:
        function, name = waiting.pop()
        for node in _in_scope(function, name):
            match node:
                case ast.Attribute(ast.Name(owner), field, ast.Load()) if owner == name and field not in fields:
                    found[field] = min(found.get(field, node.lineno), node.lineno)
                case ast.Call(ast.Name(called), arguments) if called in functions:
                    pairs = zip(_parameters(functions[called]), arguments, strict=False)
                    passed = {(functions[called], p) for p, a in pairs if isinstance(a, ast.Name) and a.id == name}
                    waiting += passed - seen
                    seen |= passed
    # Code that asks first may name a field that is not there.
    asked = (
        {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)} if "hasattr" in ast.dump(tree) else ()
    )
    return [unknown_field(name, fields, line) for name, line in sorted(found.items()) if name not in asked]


def _parameters(function: ast.FunctionDef | ast.Lambda) -> list[str]:
    return [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]


def _in_scope(function: ast.FunctionDef, name: str) -> Iterator[ast.AST]:
    """The nodes in which `name` is surely still the function's parameter."""
    if any(isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Store) for n in ast.walk(function)):
        return
    waiting: list[ast.AST] = list(function.body)
    while waiting:
        node = waiting.pop()
        if not (isinstance(node, ast.FunctionDef | ast.Lambda) and name in _parameters(node)):
            yield node
            waiting += ast.iter_child_nodes(node)
