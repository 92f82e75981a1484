"""The first barrier: what can be refused from the syntax tree of a reward or a guide. `sandbox` guards the rest."""

import ast
import builtins
import difflib
import re
import string
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from keyword import iskeyword

from ..errors import Finding, RewardFault, suggest
from .allowlist import ACCESSORS, BUILTINS, IMPLICIT, MODULES, REFUSED, STATEMENTS, importable
from .source import Cleaned, binding, clean, compile_tree, names_in

_MAX_FINDINGS = 20
_USE_THE_STATE = "Compute the terms from the state with `np` and `math` alone."
# The parameters of each function that we call. All but the first may be left out.
ENTRIES = {"reward": ("s", "prev", "mem"), "guide": ("s", "mem")}
# Findings are worded for a reward. These are the words for a guide.
_FOR_A_GUIDE = {
    "a reward m": "a guide m",
    "whole reward": "whole guide",
    "shorter reward": "shorter guide",
    "defines `reward`": "defines `guide`",
    "Compute the terms": "Compute the actions",
    "the dict of named terms, which are summed for you": "one array of actions",
    "`s` or `prev`, which are": "`s`, which is",
}
_NOTEBOOK = re.compile(r'\s*\{\s*"(cells|metadata|nbformat)"\s*:')
_IS_NOTEBOOK = Finding(
    "syntax", "This is a Jupyter notebook, not a Python file.", "Save the cell that defines `reward` as a .py file."
)
_PROSE = re.compile(r"\W*([A-Za-z'\u2019]+)[,:!.]?( +[`*]*[A-Za-z'\u2019-]+[`*]*[,:!.]?){3}")
# Libraries that pasted code uses without an import of its own.
_LIBRARIES = ("torch", "th", "F", "jax", "jnp", "tf", "scipy")
# What lies inside these may never run.
_CONDITIONAL = (ast.If, ast.IfExp, ast.BoolOp, ast.For, ast.While, ast.Match, ast.Assert, ast.FunctionDef, ast.Lambda)
_LOOPS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NO_ASYNC = ("`async` code", "Write plain functions.")
_NO_TRY = ("`try`", "Prevent the error instead, with `np.where`, `np.maximum` or `hasattr`.")
_CONSTRUCTS = {
    "ClassDef": ("`class`", "Use functions and dicts."),
    "Global": ("`global`", "Declare what must last between steps in `MEMORY`, and keep it in `mem`."),
    "Try": _NO_TRY,
    "TryStar": _NO_TRY,
    "AsyncFunctionDef": _NO_ASYNC,
    "AsyncFor": _NO_ASYNC,
    "AsyncWith": _NO_ASYNC,
    "Await": _NO_ASYNC,
}
# Names from torch, SciPy or an older NumPy, for which the nearest spelling would be a bad guess.
_MEANT = {
    "cat": "`np.concatenate`",
    "clamp": "`np.clip`",
    "float": "`float`",
    "float_": "`np.float64`",
    "int": "`int`",
    "norm": "`np.linalg.norm`",
    "product": "`np.prod`",
    "relu": "`np.maximum(x, 0.0)`",
    "sigmoid": "`0.5 * (1.0 + np.tanh(0.5 * x))`",
    "softplus": "`np.logaddexp(0.0, x)`",
    "tensor": "`np.asarray`",
    "unsqueeze": "`np.expand_dims`",
}


def vet(source: str, fields: Collection[str] = (), entry: str = "reward") -> list[Finding]:
    """Why this code may not run: its syntax, or else its contract and then what is forbidden, by line. Nothing is run.

    `fields` are the names of the state, which may coincide with refused attributes such as `base`.
    """
    return [worded_for(entry, finding) for finding in _vet(source, frozenset(fields), entry)]


def worded_for(entry: str, finding: Finding) -> Finding:
    message, remedy = finding.message, finding.remedy
    for words, instead in _FOR_A_GUIDE.items() if entry == "guide" else ():
        message, remedy = message.replace(words, instead), remedy.replace(words, instead)
    return replace(finding, message=message, remedy=remedy)


@lru_cache(maxsize=8)  # The critic loads one reward several times.
def _vet(source: str, fields: frozenset[str], entry: str) -> list[Finding]:
    try:
        cleaned = clean(source)
        compile_tree(cleaned.tree, "<source>")
    except RewardFault as fault:
        return [_not_python(source, fault.finding)]
    if _NOTEBOOK.match(source) and len(cleaned.tree.body) == 1:  # JSON passes for a Python expression.
        return [_IS_NOTEBOOK]
    definition = _definition(cleaned.tree, entry)
    records = parameters(definition)[:3] if isinstance(definition, ast.FunctionDef | ast.Lambda) else []
    rules = _Rules(cleaned, {*fields, *_memory_names(cleaned.tree)}, set(records))
    # A class is refused whole, so what it holds is beside the point.
    nodes = sorted(_walk(cleaned.tree, (ast.ClassDef,)), key=lambda node: getattr(node, "lineno", 0))
    findings: dict[Finding, None] = {}
    for finding in (finding for node in nodes for finding in rules.check(node)):
        findings[finding] = None
        if len(findings) == _MAX_FINDINGS:
            break
    return [*_contract(cleaned.tree, definition, entry), *findings]


def text_errors(source: str, entry: str = "reward") -> list[Finding]:
    """What refuses this code in any env, the most basic fault first: `vet`'s, and what a first call would hit."""
    findings = vet(source, REFUSED, entry)  # Any of those names may be a field of the env.
    try:
        cleaned = clean(source)
    except RewardFault:
        return findings
    functions = [node for node in cleaned.tree.body if isinstance(node, ast.FunctionDef) and entry[:3] in node.name]
    function = _definition(cleaned.tree, entry) or (functions[-1] if functions else None)
    if isinstance(function, ast.FunctionDef):
        findings += [worded_for(entry, finding) for finding in _first_call(cleaned, function)]
    order = ("syntax", "contract", "forbidden", "crash")
    return sorted(findings, key=lambda finding: (order.index(finding.code), finding.line or 0))[:_MAX_FINDINGS]


def _first_call(cleaned: Cleaned, function: ast.FunctionDef) -> Iterator[Finding]:
    """Undefined names and a returned tuple, in the part of `function` that every call runs."""
    known = {*names_in(cleaned.tree, ast.Store), *IMPLICIT, *parameters(function)}
    said = {*dir(builtins), "__builtins__"}
    for statement in function.body:
        for node in _walk(statement, _CONDITIONAL + _LOOPS):
            if isinstance(node, ast.Name) and node in cleaned.free and node.id not in known | said:
                said.add(node.id)
                if node.id in _LIBRARIES:
                    yield _forbidden(node, f"`{node.id}` is used, but only NumPy and `math` may be.", _USE_THE_STATE)
                else:
                    near = suggest(node.id, known) if difflib.get_close_matches(node.id, known) else ""
                    remedy = near or f"Define it or, if it is a field, read it as `s.{node.id}`."
                    yield Finding("crash", f"The name `{node.id}` is not defined.", remedy, line=node.lineno)
        if isinstance(statement, ast.Return) and isinstance(statement.value, ast.Tuple) and not function.decorator_list:
            remedy = "Return only the dict of named terms, which are summed for you."
            yield Finding("contract", f"`{function.name}` returns a tuple.", remedy, line=statement.lineno)
        if any(isinstance(node, ast.Return) for node in _walk(statement, (ast.FunctionDef,))):
            return


def _walk(node: ast.AST, closed: tuple[type[ast.AST], ...]) -> Iterator[ast.AST]:
    """As `ast.walk`, without what is inside nodes of the `closed` kinds."""
    yield node
    for child in () if isinstance(node, closed) else ast.iter_child_nodes(node):
        yield from _walk(child, closed)


def _not_python(source: str, fault: Finding) -> Finding:
    """What the text is, where that says more than the parser's `fault`."""
    if _NOTEBOOK.match(source):
        return _IS_NOTEBOOK
    if not fault.line:
        return fault
    lines = source.split("\n")
    at_fault = "".join(lines[fault.line - 1 : fault.line]).rstrip()
    prose = (words := _PROSE.match(at_fault)) and words[1][0].isupper() and not iskeyword(words[1])
    prose = prose and not at_fault.startswith((" ", "\t", '"', "'"))
    fences = [number for number, line in enumerate(lines, 1) if line.lstrip().startswith(("```", "~~~"))]
    if fences and (prose or fault.line <= fences[0] or fault.line in fences):
        remedy = "Keep only the code, without the fences and the text round them."
        return Finding("syntax", "This is Markdown with a code fence, not plain Python.", remedy, line=fences[0])
    if prose:
        remedy = "Keep only Python code, and turn other text into comments."
        return Finding("syntax", f"This is prose, not Python: `{at_fault[:120]}`.", remedy, line=fault.line)
    if at_fault.startswith(("%", "!", ">>>")):
        message = f"This line is for a notebook or a console, not plain Python: `{at_fault[:120]}`."
        return Finding("syntax", message, "Keep only Python code, with no magics or prompts.", line=fault.line)
    return fault


def is_plain_format(node: ast.Attribute) -> bool:
    """Whether this is `"...".format` on a literal whose fields look inside none of their arguments."""
    match node:
        case ast.Attribute(ast.Constant(str(template)), "format"):
            try:
                parts = list(string.Formatter().parse(template))
            except ValueError:
                return False
            return not any({".", "["} & set(name or "") or "{" in (spec or "") for _, name, spec, _ in parts)
    return False


@dataclass(frozen=True)
class _Rules:
    """`declared` are the names in the state and the memory, and `records` the parameters that hold those."""

    cleaned: Cleaned
    declared: set[str]
    records: set[str]

    def check(self, node: ast.AST) -> Iterator[Finding]:
        kind = type(node).__name__
        if kind in _CONSTRUCTS or (isinstance(node, ast.stmt) and kind not in STATEMENTS):
            what, remedy = _CONSTRUCTS.get(kind, (f"A `{kind}` statement", _USE_THE_STATE))
            yield _forbidden(node, f"{what} is not allowed.", remedy)
        match node:
            case ast.Import() | ast.ImportFrom():
                paths = (binding(node, alias)[1] for alias in node.names)
                yield from (_not_importable(node, path) for path in paths if not importable(path))
            case ast.Name():
                yield from self._name(node)
            case ast.Attribute():
                yield from self._attribute(node)
            case ast.Call(ast.Name(name) as function, [owner, wanted, *_]) if name in ACCESSORS:
                if function in self.cleaned.free:
                    yield from self._lookup(name, owner, wanted)
            case ast.MatchClass(kwd_attrs=[_, *_]):
                yield _forbidden(node, "A `case` pattern may not read attributes.", "Use `if`.")

    def _name(self, node: ast.Name) -> Iterator[Finding]:
        if node.id in BUILTINS or node.id in ACCESSORS or node.id in ("print", "__name__"):
            return
        is_builtin = node.id.startswith("__") or (node.id != "_" and hasattr(builtins, node.id))
        if node.id == "__builtins__" or (is_builtin and node in self.cleaned.free):
            remedy = "Use `isinstance`." if node.id == "type" else _USE_THE_STATE
            yield _forbidden(node, f"The builtin `{node.id}` is not allowed.", remedy)

    def _attribute(self, node: ast.Attribute) -> Iterator[Finding]:
        owner, name = self._path(node.value), node.attr
        if name.startswith("_"):
            remedy = "Use no attribute, and no name in `MEMORY`, that starts with an underscore."
            yield _forbidden(node, f"The attribute `{name}` is private.", remedy)
        elif owner is not None and not isinstance(node.ctx, ast.Load):
            yield _forbidden(node, f"`{_spelt(owner)}.{name}` may not be changed.", "Use a variable of your own.")
        elif owner in MODULES:
            if not importable(f"{owner}.{name}"):
                yield _not_importable(node, f"{owner}.{name}")
        elif name in REFUSED and not (self._may_be_field(node) or is_plain_format(node) or self._is_reported(node)):
            yield _forbidden(node, f"`.{name}` is not allowed: it {REFUSED[name]}.", remedy_for(name))

    def _lookup(self, function: str, owner: ast.expr, wanted: ast.expr) -> Iterator[Finding]:
        if self._path(owner) is not None:
            yield _forbidden(owner, f"`{function}` works only on the state and the memory.", "Write the name out.")
        elif isinstance(wanted, ast.Constant) and isinstance(wanted.value, str):
            yield from self._attribute(ast.copy_location(ast.Attribute(owner, wanted.value, ast.Load()), wanted))

    def _may_be_field(self, node: ast.Attribute) -> bool:
        if isinstance(node.value, ast.Name) and node.value.id in self.records:
            return True
        # An attribute of the state is an array, which has no fields.
        return node.attr in self.declared and not isinstance(node.value, ast.Attribute)

    def _path(self, node: ast.expr) -> str | None:
        """The dotted path of an expression such as `np.linalg`, if it starts from an import."""
        if isinstance(node, ast.Attribute):
            owner = self._path(node.value)
            return owner and f"{owner}.{node.attr}"
        return self.cleaned.origins.get(node) if isinstance(node, ast.Name) else None

    def _is_reported(self, node: ast.Attribute) -> bool:
        """Whether this lies in a module that has a finding of its own."""
        path = self._path(node.value)
        return path is not None and not importable(".".join(path.split(".")[:2]))


def remedy_for(attribute: str) -> str:
    """What to do instead of using a refused attribute."""
    if attribute.startswith("format"):
        return "Use an f-string."
    if "array" in REFUSED.get(attribute, ""):
        return "Use the array itself, or change a `.copy()` of it."
    return _USE_THE_STATE


def _forbidden(node: ast.AST, message: str, remedy: str) -> Finding:
    return Finding("forbidden", message, remedy, line=getattr(node, "lineno", None))


def _spelt(path: str) -> str:
    return "np" + path.removeprefix("numpy") if path.partition(".")[0] == "numpy" else path


def _not_importable(node: ast.AST, path: str) -> Finding:
    module = max((module for module in MODULES if path.startswith(f"{module}.")), key=len, default=None)
    if module is None:
        return _forbidden(node, f"`{path}` is imported and used, but only NumPy and `math` may be.", _USE_THE_STATE)
    name = path.removeprefix(f"{module}.").partition(".")[0]
    if name in REFUSED:
        return _forbidden(node, f"`{_spelt(path)}` is not allowed: it {REFUSED[name]}.", remedy_for(name))
    return _forbidden(node, f"`{_spelt(path)}` is not one of the names that a reward may use.", _nearest(module, name))


def _nearest(module: str, name: str) -> str:
    if name in _MEANT:
        return f"Use {_MEANT[name]}."
    if name in MODULES["numpy"]:
        return f"Did you mean `np.{name}`?"
    close = difflib.get_close_matches(name.lower()[:40], sorted(MODULES[module]), n=1)
    return f"Did you mean `{_spelt(module)}.{close[0]}`?" if close else "Build it from simpler NumPy functions."


def _definition(tree: ast.Module, name: str) -> ast.AST | None:
    """The function that the top level leaves under `name`, or the call that makes one."""
    for statement in reversed(tree.body):
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef() if statement.name == name:
                return statement
            case ast.Assign([ast.Name(target)], value) if target == name:
                if not isinstance(value, ast.Name):
                    return value if isinstance(value, ast.Lambda | ast.Call) else None
                name = value.id
    return None


def parameters(function: ast.FunctionDef | ast.Lambda) -> list[str]:
    """The names of those that take a positional argument."""
    return [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)]


def _memory_names(tree: ast.Module) -> Iterator[str]:
    for statement in tree.body:
        parts = [] if isinstance(statement, ast.FunctionDef) else list(ast.walk(statement))
        if any(isinstance(part, ast.Name) and part.id == "MEMORY" for part in parts):
            yield from (part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str))
            yield from (part.arg for part in parts if isinstance(part, ast.keyword) and part.arg)


def _contract(tree: ast.Module, definition: ast.AST | None, entry: str) -> Iterator[Finding]:
    usual = ENTRIES[entry]
    optional = " and ".join(f"`{name}`" for name in usual[1:])
    remedy = (
        f"Define `def {entry}({', '.join(usual)}):`, where {optional} may be left out, and read fields as `s.name`."
    )
    if definition is None:
        others = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        names = [f"{'the class ' * isinstance(node, ast.ClassDef)}`{node.name}`" for node in others[-5:]]
        message = f"There is no top-level function `{entry}`{', only ' * bool(names)}{', '.join(names)}."
        if all(isinstance(node, ast.Pass) for node in tree.body):
            message = f"There is no code, and so no function `{entry}`."
        yield Finding("contract", message, remedy, line=others[-1].lineno if others else None)
    elif isinstance(definition, ast.FunctionDef | ast.Lambda) and (fault := _signature_fault(definition, usual)):
        count = "one to three" if usual[2:] else "one or two"
        message = f"`{entry}` {fault}, but it is called with {count} positional arguments."
        yield Finding("contract", message, remedy, line=definition.lineno)


def _signature_fault(function: ast.FunctionDef | ast.Lambda, usual: tuple[str, ...]) -> str | None:
    signature, positional = function.args, parameters(function)
    required = positional[: len(positional) - len(signature.defaults)]
    if len(required) > len(usual):
        return f"needs {len(required)} arguments ({', '.join(required[:8])})"
    if positional[1:2] == ["prev"] and "prev" not in usual:
        return "takes `prev` in the place of `mem`"
    if not positional and signature.vararg is None:
        return "takes no positional argument"
    keywords = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    return next((f"needs the keyword `{keyword.arg}`" for keyword, default in keywords if default is None), None)
