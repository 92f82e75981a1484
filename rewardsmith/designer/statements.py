"""What a top-level Python statement is, defines and needs."""

import ast
import warnings

# Python's parser is not linear on every input, and no reward is nearly this long.
LONGEST_PARSED = 100_000
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parse(code: str) -> ast.Module | None:
    if len(code) > LONGEST_PARSED:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def bound(node: ast.stmt) -> set[str]:
    """The names that a top-level statement defines or fills in."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.Import() | ast.ImportFrom():
            return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name))]):
            return {name}
        case ast.Assign(targets=targets):
            return {name for target in targets for name in _names(target, ast.Store)}
        case ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            return _names(target, ast.Store)
    return set()


def needed(node: ast.stmt) -> set[str]:
    """The names that a top-level statement takes from outside itself."""
    parameters = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
    return _names(node, ast.Load) - _names(node, ast.Store) - parameters


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, use)}


def is_constant(node: ast.stmt, kind: type) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, kind)


def is_callable(node: ast.stmt) -> bool:
    """`reward = lambda s: ...` is a definition; `reward = a + b` is a formula."""
    return isinstance(node, FUNCTIONS) or (isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda))


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in _names(node.test, ast.Load)


def line_range(node: ast.stmt) -> range:
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    return range(first - 1, node.end_lineno or first)
