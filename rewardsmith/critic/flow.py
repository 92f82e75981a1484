"""Which fields feed an expression of a reward, by following names through its source."""

import ast
from collections import defaultdict
from collections.abc import Collection


class Flow:
    """Ignores order and scope, so it may name too many fields but never too few."""

    def __init__(self, source: str, fields: Collection[str]) -> None:
        self._fields = set(fields)
        self._sources: dict[str, list[ast.AST]] = defaultdict(list)
        self._terms: dict[str, list[ast.AST]] = defaultdict(list)
        self._tree = ast.parse(source)
        functions = {node.name: node for node in ast.walk(self._tree) if isinstance(node, ast.FunctionDef)}
        for name, function in functions.items():
            self._sources[name] += function.body
        for node in ast.walk(self._tree):
            self._note(node, functions)

    def of_term(self, name: str) -> set[str]:
        return self.of(*self._terms.get(name, [self._tree]))

    def of(self, *nodes: ast.AST) -> set[str]:
        found, followed, waiting = set(), set(), list(nodes)
        while waiting:
            for node in ast.walk(waiting.pop()):
                name = node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None
                if name == "getattr":
                    return self._fields
                if isinstance(node, ast.Attribute) and name in self._fields:
                    found.add(node.attr)
                if name in self._sources and name not in followed:
                    followed.add(name)
                    waiting += self._sources[name]
        return found

    def _note(self, node: ast.AST, functions: dict[str, ast.FunctionDef]) -> None:
        match node:
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AugAssign(target, _, value) | ast.NamedExpr(target, value) | ast.AnnAssign(target, _, value) if (
                value
            ):
                self._assign([target], value)
            case ast.For(target, value) | ast.comprehension(target, value):
                self._assign([target], value)
            case ast.Dict(keys, values):
                for key, entry in zip(keys, values, strict=True):
                    if isinstance(key, ast.Constant):
                        self._terms[str(key.value)].append(entry)
            case ast.Call(ast.Name("dict"), _, keywords):
                for keyword in keywords:
                    self._terms[keyword.arg or ""].append(keyword.value)
            case ast.Call(ast.Name(called), arguments, keywords) if called in functions:
                for parameter in functions[called].args.args:
                    self._sources[parameter.arg] += [*arguments, *keywords]
            case ast.Call(ast.Attribute(ast.Name(owner), "append" | "extend" | "update"), arguments) if owner != "np":
                self._sources[owner] += arguments

    def _assign(self, targets: list[ast.expr], value: ast.expr) -> None:
        for target in targets:
            match target:
                case ast.Subscript(ast.Name(), ast.Constant(str(term))):
                    self._terms[term].append(value)
                case ast.Subscript(owner, index):
                    self._assign([owner], ast.Tuple([value, index]))
                case ast.Tuple(parts) | ast.List(parts):
                    self._assign(parts, value)
                case ast.Name(name) | ast.Attribute(attr=name):
                    self._sources[name].append(value)
