"""Fields that the text of a reward or a guide reads and the state lacks. Nothing here runs it."""

import ast
from collections.abc import Collection, Iterator

from ..errors import Finding, suggest
from .source import names_in, parse_python
from .static_checks import ENTRIES, parameters


def unknown_field(name: str, fields: Collection[str], line: int | None = None) -> Finding:
    return Finding("unknown-field", f"The state has no field `{name}`.", suggest(name, fields), line=line)


def unknown_fields(source: str, fields: Collection[str], entry: str = "reward") -> list[Finding]:
    """Attributes of `s` and `prev` that are no fields, followed into the helpers that are given either."""
    tree = parse_python(source)
    defined = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    names = [function.name for function in defined]
    functions = {function.name: function for function in defined if names.count(function.name) == 1}
    entries = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == entry]
    waiting = [(last, name) for last in entries[-1:] for name in parameters(last)[: len(ENTRIES[entry]) - 1]]
    seen = set(waiting)
    found: dict[str, int] = {}
    while waiting:
        function, name = waiting.pop()
        for node in _in_scope(function, name):
            match node:
                case ast.Attribute(ast.Name(owner), field, ast.Load()) if owner == name and field not in fields:
                    found[field] = min(found.get(field, node.lineno), node.lineno)
                case ast.Call(ast.Name(called), arguments) if called in functions:
                    pairs = zip(parameters(functions[called]), arguments, strict=False)
                    passed = {(functions[called], p) for p, a in pairs if isinstance(a, ast.Name) and a.id == name}
                    waiting += passed - seen
                    seen |= passed
    if "hasattr" in ast.dump(tree):  # Code that asks first may name a field that is not there.
        asked = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        found = {name: line for name, line in found.items() if name not in asked}
    return [unknown_field(name, fields, line) for name, line in sorted(found.items(), key=lambda entry: entry[::-1])]


def _in_scope(function: ast.FunctionDef, name: str) -> Iterator[ast.AST]:
    """The nodes in which `name` is surely still the function's parameter."""
    if name in names_in(function, ast.Store):
        return
    waiting: list[ast.AST] = list(function.body)
    while waiting:
        node = waiting.pop()
        if not (isinstance(node, ast.FunctionDef | ast.Lambda) and name in parameters(node)):
            yield node
            waiting += ast.iter_child_nodes(node)
