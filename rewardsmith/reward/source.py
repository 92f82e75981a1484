"""A reward's text: parsing it within limits, pruning its tree to the part that runs, and reading it.

Nothing here runs it.
"""

import ast
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

from ..errors import Finding, RewardFault
from ..files import short_hash
from .allowlist import ACCESSORS, BUILTINS, IMPLICIT, MAX_BYTES, MAX_DEPTH, MODULES, importable

# In some releases of Python, such as 3.11.7, two parses at once raise SystemError. And the filters that silence the
# compiler's warnings belong to the whole process.
_COMPILING = threading.Lock()
# A place in the text, as the parser counts: lines from 1, columns in UTF-8 bytes.
Place = tuple[int, int]
Import = ast.Import | ast.ImportFrom
# From the innermost scope outwards, the nodes that bind each name.
Scopes = tuple[dict[str, list[ast.AST]], ...]

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_TYPING = ("typing", "typing_extensions", "numpy.typing", "collections.abc")


def parse_python(source: str | bytes) -> ast.Module:
    """`ast.parse`, without its warnings, and safe to call from any thread."""
    with _COMPILING, warnings.catch_warnings(action="ignore"):
        return ast.parse(source)  # noqa: TID251


def parse(source: str) -> ast.Module:
    """The syntax tree, small and shallow enough to walk recursively. Raises `RewardFault` otherwise."""
    try:
        size = len(source.encode())
    except UnicodeEncodeError as error:
        raise _unreadable(error) from None
    if size > MAX_BYTES:
        message = f"The code has {size:,} bytes, and the limit is {MAX_BYTES:,}."
        raise RewardFault(Finding("forbidden", message, "Write a shorter reward."))
    if "\0" in source:
        line = source.count("\n", 0, source.index("\0")) + 1
        raise RewardFault(Finding("syntax", "The code holds a null byte.", "Send plain UTF-8 text.", line=line))
    tree = _compile(source, "<source>", ast.PyCF_ONLY_AST)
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
        raise _unreadable(error) from None
    except (RecursionError, MemoryError):
        raise _too_deep(None) from None


def _unreadable(error: ValueError) -> RewardFault:
    return RewardFault(Finding("syntax", f"The code cannot be read: {error}.", "Send plain UTF-8 text."))


def _too_deep(line: int | None) -> RewardFault:
    message = f"The code is nested more than {MAX_DEPTH} levels deep."
    return RewardFault(Finding("syntax", message, "Split long expressions into named steps.", line=line))


def start_of(node: ast.stmt | ast.expr) -> Place:
    return node.lineno, node.col_offset


@dataclass(frozen=True)
class Cleaned:
    """The part of a reward that runs: no docstrings, annotations, unused imports or `__main__` block.

    `origins` has the dotted path of each use of an imported name, and `free` the uses of names that
    the code never binds. `rewritten` has the new text of each statement that cannot stay as it is in
    a module of its own.
    """

    tree: ast.Module
    origins: dict[ast.Name, str]
    free: set[ast.Name]
    rewritten: dict[Place, str]


def clean(source: str) -> Cleaned:
    """Raises `RewardFault` if the text does not parse."""
    tree = parse(source)
    unneeded = {*filter(_never_runs, tree.body), *_type_aliases(tree)}
    rewritten = {start_of(node): "" for node in unneeded}
    remove(tree, unneeded)
    _Unannotate().visit(tree)
    remove(tree, {node for node in ast.walk(tree) if _does_nothing(node)})
    written = {node: ast.unparse(node) for node in imports_in(tree)}
    _expand_stars(tree)
    uses = _uses(tree)
    origins = _prune_imports(tree, uses)
    for node, before in written.items():
        if (after := ast.unparse(node) if node.names else "") != before:
            rewritten[start_of(node)] = after
    remove(tree, {node for node in written if not node.names})
    return Cleaned(tree, origins, {name for name, binders in uses.items() if not binders}, rewritten)


def binding(node: Import, alias: ast.alias) -> tuple[str, str]:
    """The name that an import binds, and the dotted path of what it binds to it."""
    if isinstance(node, ast.ImportFrom):
        return alias.asname or alias.name, f"{'.' * node.level}{node.module or ''}.{alias.name}"
    top = alias.name.partition(".")[0]
    return (alias.asname, alias.name) if alias.asname else (top, top)


# What does not run.


def _never_runs(node: ast.stmt) -> bool:
    match node:
        case ast.If(ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"), orelse=[]):
            return True
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), orelse=[]):
            return True
    return False


def _type_aliases(tree: ast.Module) -> Iterator[ast.stmt]:
    """Statements such as `Terms = Dict[str, NDArray]`, which only annotations have a use for."""
    imported = (binding(node, alias) for node in imports_in(tree) for alias in node.names)
    types = {name for name, path in imported if path in _TYPING or path.rpartition(".")[0] in _TYPING}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                parts = list(ast.walk(value))
                typed = any(
                    (isinstance(part, ast.Name) and part.id in types)
                    or (isinstance(part, ast.Attribute) and part.attr == "typing")
                    for part in parts
                )
                if typed and not any(isinstance(part, ast.Call | ast.Lambda) for part in parts):
                    types.add(name)
                    yield node


class _Unannotate(ast.NodeTransformer):
    def visit_arg(self, node: ast.arg) -> ast.arg:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        getattr(node, "type_params", []).clear()
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)

    def visit_TypeAlias(self, node: ast.stmt) -> ast.stmt:
        return ast.copy_location(ast.Pass(), node)


def _does_nothing(node: ast.AST) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def blocks_of(tree: ast.AST) -> list[list[ast.stmt]]:
    blocks = (getattr(node, part, None) for node in ast.walk(tree) for part in ("body", "orelse", "finalbody"))
    return [block for block in blocks if isinstance(block, list) and block]


def remove(tree: ast.Module, unwanted: AbstractSet[ast.AST]) -> None:
    for block in blocks_of(tree):
        block[:] = [node for node in block if node not in unwanted] or [ast.copy_location(ast.Pass(), block[0])]


# Names and imports.


def names_in(node: ast.AST, use: type[ast.expr_context] = ast.expr_context) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, use)}


def free_names(node: ast.stmt) -> set[str]:
    """The names that a top-level statement takes from outside itself."""
    parameters = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
    return names_in(node, ast.Load) - names_in(node, ast.Store) - parameters


def statements_needed(
    names: Iterable[str], definitions: Mapping[str, list[ast.stmt]], reads: Callable[[ast.stmt], set[str]] = free_names
) -> set[ast.stmt]:
    """The `definitions` of these names, and of every name that those read in turn."""
    needed, waiting, left = set[ast.stmt](), list(names), dict(definitions)
    while waiting:
        statements = set(left.pop(waiting.pop(), [])) - needed
        needed |= statements
        waiting += [name for statement in statements for name in reads(statement)]
    return needed


def _uses(tree: ast.Module) -> dict[ast.Name, list[ast.AST]]:
    """For each name that is read, what binds it in the nearest scope that does."""
    reads: dict[ast.Name, Scopes] = {}
    pending: list[tuple[ast.AST, Scopes]] = [(tree, ({},))]
    while pending:
        node, scopes = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            reads[node] = scopes
        elif name := _name_bound(node):
            scopes[0].setdefault(name, []).append(node)
        inner: Scopes = ({}, *scopes) if isinstance(node, FUNCTIONS + _COMPREHENSIONS) else scopes
        for child in ast.iter_child_nodes(node):
            # A default is evaluated outside its function, as in `def f(x, pi=pi)`.
            is_default = isinstance(node, ast.arguments) and not isinstance(child, ast.arg)
            pending.append((child, scopes[1:] if is_default else inner))
    return {use: next((scope[use.id] for scope in scopes if use.id in scope), []) for use, scopes in reads.items()}


def _name_bound(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.arg(arg=name):
            return name
        case ast.alias(name=name, asname=asname):
            return asname or name.partition(".")[0]
    return getattr(node, "name", None) or getattr(node, "rest", None)


def imports_in(tree: ast.AST) -> list[Import]:
    return [node for node in ast.walk(tree) if isinstance(node, Import)]


def is_implicit(node: Import, alias: ast.alias) -> bool:
    return binding(node, alias) in IMPLICIT.items()


def _expand_stars(tree: ast.Module) -> None:
    """Spell out `import *`. From a module that we do not know, it is taken to supply whatever is undefined."""
    stars = [node for node in imports_in(tree) if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"]
    if not stars:
        return
    uses = _uses(tree)
    read, free = {name.id for name in uses}, {name.id for name, binders in uses.items() if not binders}
    offered = {node: MODULES.get(node.module or "", frozenset()) for node in stars}
    undefined = free.difference(BUILTINS, ACCESSORS, IMPLICIT, {"print", "__name__"}, *offered.values())
    for node in stars:
        names = (offered[node] & read) | (set() if node.module in _TYPING else undefined)
        node.names = [ast.copy_location(ast.alias(name), node) for name in sorted(names)]


def _prune_imports(tree: ast.Module, uses: dict[ast.Name, list[ast.AST]]) -> dict[ast.Name, str]:
    """Keep only what is used in each import, and give the origin of each use."""
    paths: dict[ast.AST, str] = {alias: binding(node, alias)[1] for node in imports_in(tree) for alias in node.names}
    origins = {name: IMPLICIT[name.id] for name, binders in uses.items() if not binders and name.id in IMPLICIT}
    used: set[ast.AST] = set()
    for names, binders in _by_binders(uses):
        if all(binder in paths for binder in binders):
            origins.update(dict.fromkeys(names, paths[binders[0]]))
            used.update(binders)
        else:  # `import time`, then `time = ...`: the import is not what the code reads.
            used.update(binder for binder in binders if importable(paths.get(binder, "")))
    for node in imports_in(tree):
        node.names = [alias for alias in node.names if alias in used]
        for alias in node.names:
            if isinstance(node, ast.Import) and importable(paths[alias]):
                alias.name = paths[alias]  # `import numpy.typing` is wanted only for the name `numpy`.
    return origins


def _by_binders(uses: dict[ast.Name, list[ast.AST]]) -> list[tuple[list[ast.Name], list[ast.AST]]]:
    groups: dict[ast.AST, tuple[list[ast.Name], list[ast.AST]]] = {}
    for name, binders in uses.items():
        if binders:
            groups.setdefault(binders[0], ([], binders))[0].append(name)
    return list(groups.values())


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
    return copy(_names_read(source))


@lru_cache(maxsize=256)
def _names_read(source: str) -> set[str] | None:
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
