"""Warnings about single terms and comparisons, and the tracing of a reward's code that they need."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.metrics import number
from ..errors import Finding
from .returns import Contrast, Valued, direct

# A threshold this small guards against dividing by zero, and is meant never to be crossed.
_GUARD = 1e-4
# Untrained play covers these fields' whole range, so what never happens in them there never will.
_COVERED = {"action", "horizon", "dt"}
_RANDOM_SHARE, _GOOD_SHARE = 0.9, 0.6

Outcome = Finding | tuple[str, str]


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


def dead_terms(bank: Sequence[Valued], flow: Flow, unseen: str | None) -> Iterator[Outcome]:
    """`unseen` names what the bank lacks, in which a term might yet come alive."""
    steps = sum(len(valued.episode) for valued in bank)
    for name in bank[0].paid:
        if (fields := flow.of_term(name)) and not any(valued.paid[name].any() for valued in bank):
            if unseen and not fields <= _COVERED:
                yield "dead-term", f"`{name}` was always 0, but {unseen}."
            else:
                message = (
                    f"`{name}` is 0 at all {steps:,} steps of {len(bank)} varied episodes. It reads {_listed(fields)}."
                )
                remedy = "Set its threshold within the range of those fields, or remove it."
                yield Finding("dead-term", message, remedy, name, severity="warning")


def constant_conditions(constant: Sequence[Watched], flow: Flow, unseen: str | None) -> Iterator[Outcome]:
    for watched in constant:
        if not (fields := flow.of(watched.node)) or fields <= {"horizon", "dt"}:
            continue
        said = f"`{watched.text}` was always {'true' if True in watched.outcomes else 'false'}"
        if unseen and not (fields <= _COVERED or (watched.exact and watched.low < watched.high)):
            yield "constant-condition", f"{said}, but {unseen}."
            continue
        span = f": the values compared ran from {number(watched.low)} to {number(watched.high)}"
        remedy = "Compare floats within a tolerance." if watched.exact else "Move the threshold into that range."
        message = said + (span if watched.low <= watched.high else "") + "."
        yield Finding("constant-condition", message, remedy, line=watched.node.lineno, severity="warning")


def dominant_term(bank: Sequence[Valued], whole: Contrast, flow: Flow) -> Iterator[Outcome]:
    """One term is nearly all of the reward, and does not itself favour good play over doing nothing."""
    random = _shares([valued for valued in bank if valued.episode.source == "random"])
    name = max(random, key=lambda name: random[name])
    if len(random) < 2 or random[name] < _RANDOM_SHARE:
        return
    message = f"`{name}` is {random[name]:.1%} of the reward's size in random play"
    idle = [valued for valued in bank if valued.episode.source in ("idle", "standing")]
    if whole.good and idle:
        good = direct(whole.good)
        earned, passive = (max(valued.parts[name] for valued in side) for side in (good, idle))
        if _shares(good)[name] < _GOOD_SHARE or earned > passive + 0.05 * abs(passive):
            return
        message += (
            f" and {_shares(good)[name]:.1%} in the best play, where it earns {number(earned)} against "
            f"{number(passive)} for doing nothing"
        )
    elif not flow.of_term(name) <= _COVERED:
        yield "dominant-term", f"{message}, but no stored episode shows whether it carries the goal."
        return
    remedy = f"Scale `{name}` down until the terms that carry the goal are the larger."
    yield Finding("dominant-term", message + ".", remedy, name, severity="warning")


def _shares(episodes: Sequence[Valued]) -> dict[str, float]:
    sizes = {name: sum(float(np.abs(v.paid[name]).sum()) for v in episodes) for name in episodes[0].paid}
    return {name: size / (sum(sizes.values()) or 1.0) for name, size in sizes.items()}


def _listed(fields: set[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(fields)[:6]) + (" and more" if len(fields) > 6 else "")
