"""Watching a reward's comparisons while it runs, to find those that never change."""

import ast
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# A threshold this small guards against dividing by zero, and is meant never to be crossed.
_GUARD = 1e-4


@dataclass
class Watched:
    node: ast.Compare
    text: str
    outcomes: set[bool] = field(default_factory=set)
    low: float = np.inf
    high: float = -np.inf
    guards: bool = False
    exact: bool = False


class Conditions(ast.NodeTransformer):
    """Rewrites `a < b` so that its sides and its result pass through `watch`. Give `hooks` to the code."""

    def __init__(self) -> None:
        self.watched: list[Watched] = []
        self.hooks = {"_watch_side": self._side, "_watch_result": self._result}

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) > 1 or isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return node
        index = len(self.watched)
        self.watched.append(Watched(node, ast.unparse(node)[:120]))

        def through(hook: str, value: ast.expr) -> ast.expr:
            return ast.copy_location(ast.Call(ast.Name(hook, ast.Load()), [ast.Constant(index), value], []), node)

        left, right = (through("_watch_side", self.visit(side)) for side in (node.left, node.comparators[0]))
        return ast.fix_missing_locations(through("_watch_result", ast.Compare(left, node.ops, [right])))

    @property
    def constant(self) -> list[Watched]:
        return [watched for watched in self.watched if len(watched.outcomes) == 1 and not watched.guards]

    def _side(self, index: int, value: Any) -> Any:
        watched = self.watched[index]
        if len(watched.outcomes) < 2:
            if isinstance(value, float) and 0 < abs(value) <= _GUARD:
                watched.guards = True
            elif isinstance(value, np.ndarray) and value.size and value.dtype.kind in "iuf":
                watched.low, watched.high = np.fmin(watched.low, value.min()), np.fmax(watched.high, value.max())
                watched.exact = value.dtype.kind == "f" and isinstance(watched.node.ops[0], ast.Eq | ast.NotEq)
        return value

    def _result(self, index: int, result: Any) -> Any:
        outcomes = self.watched[index].outcomes
        if len(outcomes) < 2 and isinstance(result, np.ndarray) and result.size:
            outcomes.update((bool(result.any()), bool(result.all())))
        return result
