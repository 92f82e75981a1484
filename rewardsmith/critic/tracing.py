"""Looking inside reward code: which fields an expression depends on, and how each comparison turned out."""

import ast
import copy
import operator as op
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..reward.sandbox import FILENAME
from ..reward.source import parse_python
from .reach import FEW_VALUES

# A threshold this small guards against dividing by zero, and is meant never to be crossed.
_TINY = 1e-4
_OPERATORS = {ast.Lt: op.lt, ast.LtE: op.le, ast.Gt: op.gt, ast.GtE: op.ge, ast.Eq: op.eq, ast.NotEq: op.ne}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isclose")
_MAGNITUDES = ("abs", "absolute", "norm", "hypot", "sqrt", "square", "exp")
# For each limit that the function takes, whether a value passes it unchanged.
_HINGES = {"maximum": [op.gt], "fmax": [op.gt], "minimum": [op.lt], "fmin": [op.lt], "clip": [op.gt, op.lt]}


def name_of(node: ast.AST) -> str:
    """Of a variable or an attribute. Any other node has none."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


class Dataflow:
    """The fields on which an expression depends. It ignores order and scope, so it may name too many, never too few."""

    def __init__(self, source: str, fields: Collection[str]) -> None:
        self._fields = set(fields)
        self._sources: dict[str, list[ast.AST]] = defaultdict(list)
        self._terms: dict[str, list[ast.AST]] = defaultdict(list)
        self.tree = parse_python(source)
        functions = {node.name: node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef)}
        for name, function in functions.items():
            self._sources[name] += function.body
        for node in ast.walk(self.tree):
            self._note(node, functions)

    def of_term(self, name: str) -> set[str]:
        return self.of(*self._terms.get(name, [self.tree]))

    def of(self, *nodes: ast.AST) -> set[str]:
        behind = list(self.behind(*nodes))
        if any(name_of(node) == "getattr" for node in behind):
            return self._fields
        return {node.attr for node in behind if isinstance(node, ast.Attribute)} & self._fields

    def is_magnitude(self, node: ast.AST) -> bool:
        """Whether it is a norm or the like, and so never negative."""
        if isinstance(node, ast.Name) and len(sources := self._sources.get(node.id, [])) == 1:
            node = sources[0]
        return isinstance(node, ast.Call) and name_of(node.func) in _MAGNITUDES

    def behind_term(self, name: str) -> Iterator[ast.AST]:
        return self.behind(*self._terms.get(name, [self.tree]))

    def behind(self, *nodes: ast.AST) -> Iterator[ast.AST]:
        """The parts of these nodes, and of all the code that may give them a value."""
        followed, waiting = set(), list(nodes)
        while waiting:
            for node in ast.walk(waiting.pop()):
                yield node
                if (name := name_of(node)) in self._sources and name not in followed:
                    followed.add(name)
                    waiting += self._sources[name]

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
class Record:
    """What a condition did: its `outcomes`, and the `low` and `high` of its margin, which is one side less the other.

    `threshold` is the side that was always the same number, if one was. `at_low` and `at_high` count the margins at
    each end, and `values` has the first few different ones. It is `batched` if it compared arrays.
    """

    outcomes: set[bool] = field(default_factory=set)
    low: float = np.inf
    high: float = -np.inf
    at_low: int = 0
    at_high: int = 0
    threshold: float | None = None
    values: set[float] = field(default_factory=set)
    batched: bool = False

    def add(self, value: Any, limit: Any, outcome: Any) -> None:
        margin = np.subtract(value, limit, dtype=float)
        self.batched |= margin.ndim > 0
        outcomes = np.broadcast_to(outcome, margin.shape)[known := ~np.isnan(margin)]
        if not (margin := np.asarray(margin)[known]).size:
            return
        threshold = float(limit) if np.ndim(limit) == 0 else None
        self.threshold = threshold if not self.outcomes or threshold == self.threshold else None
        self.outcomes.update((bool(outcomes.any()), bool(outcomes.all())))
        low, high = min(self.low, margin.min()), max(self.high, margin.max())
        self.at_low = self.at_low * (low == self.low) + int((margin == low).sum())
        self.at_high = self.at_high * (high == self.high) + int((margin == high).sum())
        self.low, self.high = float(low), float(high)
        if self.is_discrete:
            self.values.update(np.unique(margin)[: FEW_VALUES + 1].tolist())

    @property
    def is_discrete(self) -> bool:
        return len(self.values) <= FEW_VALUES

    @property
    def is_tiny(self) -> bool:
        return 0 < abs(self.threshold or 0.0) <= _TINY

    @property
    def gap(self) -> float:
        """How near the sides came to each other. It is negative if each was the greater at times."""
        return max(self.low, -self.high)


@dataclass(frozen=True)
class Condition:
    """A comparison in the code: its `text`, the `node` that it is part of, and the `sides` that it compares.

    A `hinge` is the comparison inside a maximum, minimum or clip. An `exact` one tests for equality. `on_tie`
    is its outcome where the sides are equal.
    """

    node: ast.expr
    text: str
    sides: tuple[ast.expr, ...]
    hinge: bool = False
    exact: bool = False
    on_tie: bool = False


# The index of a condition, and the line and offset of each call of a helper that led to it, outermost first.
Site = tuple[int, tuple[tuple[int, int], ...]]


class ConditionTracer(ast.NodeTransformer):
    """Rewrites each comparison to pass through the `hooks`, which keep its `records`: one for each site."""

    def __init__(self) -> None:
        self.conditions: list[Condition] = []
        self.records: dict[Site, Record] = {}
        self.hooks = {"<compare>": self._compare, "<right>": lambda: self._right, "<call>": self._call}
        self._right: Any = None

    def unchanged(self) -> Iterator[tuple[Condition, bool]]:
        """Each comparison of arrays that had the same outcome at all its sites, guards aside, and that outcome."""
        for index, test in enumerate(self.conditions):
            records = [each for (at, _), each in self.records.items() if at == index and each.batched]
            outcomes = {outcome for each in records for outcome in each.outcomes}
            if len(outcomes) == 1 and not (test.hinge or any(each.is_tiny for each in records)):
                yield test, outcomes.pop()

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if not all(type(operator) in _OPERATORS for operator in node.ops):
            return self.generic_visit(node)
        kept, links = copy.deepcopy(node), []  # The sandbox rewrites the tree in place.
        sides, left = [kept.left, *kept.comparators], self.visit(node.left)
        for at, (operator, right) in enumerate(zip(node.ops, node.comparators, strict=True)):
            text = ast.unparse(ast.Compare(sides[at], [operator], [sides[at + 1]]))
            exact = isinstance(operator, ast.Eq | ast.NotEq)
            on_tie = _OPERATORS[type(operator)](0, 0)
            index = self._register(Condition(kept, text, (sides[at], sides[at + 1]), False, exact, on_tie))
            links.append(_hook("<compare>", index, ast.Constant(type(operator).__name__), left, self.visit(right)))
            left = _hook("<right>")
        return ast.copy_location(ast.BoolOp(ast.And(), [*links]) if len(links) > 1 else links[0], node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (name := name_of(node.func)) not in (*_COMPARISONS, *_HINGES):
            return self.generic_visit(node)
        kept = copy.deepcopy(node)
        sides = (kept.func, *kept.args, *(keyword.value for keyword in kept.keywords))
        exact = name in ("equal", "not_equal") or (name == "isclose" and len(sides) == 3)
        on_tie = name in ("less_equal", "greater_equal", "equal", "isclose")
        condition = Condition(kept, ast.unparse(kept), sides, name in _HINGES, exact, on_tie)
        index, _ = self._register(condition), self._register(condition)  # A clip has two hinges.
        self.generic_visit(node)
        call = _hook("<call>", index, node.func, *node.args)
        call.keywords = node.keywords
        return ast.copy_location(call, node)

    def _register(self, condition: Condition) -> ast.Constant:
        self.conditions.append(condition)
        return ast.Constant(len(self.conditions) - 1)

    def _compare(self, index: int, kind: str, left: Any, right: Any) -> Any:
        result, self._right = _OPERATORS[getattr(ast, kind)](left, right), right
        if record := self._open(index):
            _note(record, left, right, lambda *_: result)
        return result

    def _call(self, index: int, function: Any, /, *arguments: Any, **options: Any) -> Any:
        result, name = function(*arguments, **options), getattr(function, "__name__", "")
        if isinstance(owner := getattr(function, "__self__", None), np.ndarray):
            arguments = (owner, *arguments)
        elif function is not getattr(np, name, None):
            return result
        if len(arguments) < 2 or "out" in options:
            return result
        if name in _COMPARISONS and (record := self._open(index)):
            _note(record, arguments[0], arguments[1], lambda *_: result)
        for at, (passes, limit) in enumerate(zip(_HINGES.get(name, ()), arguments[1:], strict=False)):
            if record := self._open(index + at):
                _note(record, arguments[0], limit, passes)
        return result

    def _open(self, index: int) -> Record | None:
        """The record of the condition at the site that is running, unless it has gone both ways already."""
        calls, frame = [], sys._getframe(2)
        while (caller := frame.f_back) and caller.f_code.co_filename in (FILENAME, __file__):
            calls += [(caller.f_lineno, caller.f_lasti)] if caller.f_code.co_filename == FILENAME else []
            frame = caller
        site = index, tuple(reversed(calls))
        record = self.records.get(site) or self.records.setdefault(site, Record())
        return record if len(record.outcomes) < 2 else None


def _hook(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _note(record: Record, left: Any, right: Any, outcome: Callable[[Any, Any], Any]) -> None:
    """Record a comparison of numbers, with the side that is a plain constant as its limit."""
    sides = [side for side in (left, right) if isinstance(side, np.ndarray | np.generic | int | float)]
    if len(sides) == 2 and all(np.asarray(side).dtype.kind in "biuf" for side in sides):
        value, limit = (right, left) if _rank(right) > _rank(left) else (left, right)
        with np.errstate(all="ignore"):
            record.add(value, limit, outcome(value, limit))


def _rank(side: Any) -> tuple[int, bool]:
    return np.ndim(side), isinstance(side, np.ndarray | np.generic)
