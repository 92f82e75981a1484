"""Looking inside reward code: which fields an expression depends on, and how each comparison turned out."""

import ast
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..reward.source import parse_python

# A threshold this small guards against dividing by zero, and is meant never to be crossed.
_GUARD = 1e-4


class Dataflow:
    """The fields on which an expression depends. It ignores order and scope, so it may name too many, never too few."""

    def __init__(self, source: str, fields: Collection[str]) -> None:
        self._fields = set(fields)
        self._sources: dict[str, list[ast.AST]] = defaultdict(list)
        self._terms: dict[str, list[ast.AST]] = defaultdict(list)
        self._tree = parse_python(source)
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


@dataclass
class Condition:
    """A comparison in the code, its `outcomes` so far, and the range of the values that it compared.

    It `guards` if its threshold is tiny, and is `exact` if it tests floats for equality.
    """

    node: ast.Compare
    text: str
    outcomes: set[bool] = field(default_factory=set)
    low: float = np.inf
    high: float = -np.inf
    guards: bool = False
    exact: bool = False


class ConditionTracer(ast.NodeTransformer):
    """Rewrites `a < b` so that its sides and its result pass through the `hooks`, which record them."""

    def __init__(self) -> None:
        self.conditions: list[Condition] = []
        self.hooks = {"_watch_side": self._side, "_watch_result": self._result}

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) > 1 or isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return node
        index = len(self.conditions)
        self.conditions.append(Condition(node, ast.unparse(node)[:120]))

        def through(hook: str, value: ast.expr) -> ast.expr:
            return ast.copy_location(ast.Call(ast.Name(hook, ast.Load()), [ast.Constant(index), value], []), node)

        left, right = (through("_watch_side", self.visit(side)) for side in (node.left, node.comparators[0]))
        return ast.fix_missing_locations(through("_watch_result", ast.Compare(left, node.ops, [right])))

    def _side(self, index: int, value: Any) -> Any:
        condition = self.conditions[index]
        if len(condition.outcomes) < 2:
            if isinstance(value, float) and 0 < abs(value) <= _GUARD:
                condition.guards = True
            elif isinstance(value, np.ndarray) and value.size and value.dtype.kind in "iuf":
                condition.low, condition.high = (
                    np.fmin(condition.low, value.min()),
                    np.fmax(condition.high, value.max()),
                )
                condition.exact = value.dtype.kind == "f" and isinstance(condition.node.ops[0], ast.Eq | ast.NotEq)
        return value

    def _result(self, index: int, result: Any) -> Any:
        outcomes = self.conditions[index].outcomes
        if len(outcomes) < 2 and isinstance(result, np.ndarray) and result.size:
            outcomes.update((bool(result.any()), bool(result.all())))
        return result
