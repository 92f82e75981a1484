"""A reward run on the episode bank, with its code traced: what every check of the critic is given."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.description import Description
from ..data.episodes import Episode
from ..reward.sandbox import GuardedReward
from ..reward.source import parse_python
from ..reward.spec import RewardSpec
from ..task.settings import replays
from .episode_bank import load_bank
from .returns import Rescored, Split, rescored, split_by_measures

# A threshold this small guards against dividing by zero, and is meant never to be crossed.
_GUARD = 1e-4


class NotChecked(NamedTuple):
    """What a check gives when the bank lacks the episodes that would settle it."""

    code: str
    reason: str


class ScoredBank:
    """The `episodes`, and in `bank` each with a reward's terms. A check that needs no code asks for no more."""

    env: Description
    episodes: list[Episode]
    bank: list[Rescored]

    @cached_property
    def split(self) -> Split:
        """The bank's clearly good and clearly poor episodes."""
        split = split_by_measures(self.bank, self.env)
        if replays(self.env.task):
            return split
        # Untrained play does well only from a lucky start, which a sound reward need not pay for.
        return replace(split, good=[each for each in split.good if each.episode.source.startswith("policy")])

    @property
    def unseen(self) -> str | None:
        """What the bank lacks, in which a term or a condition might yet change."""
        measure, outcomes = self.env.task.measure, [episode.outcome for episode in self.episodes]
        if measure.success and not any(outcome.success for outcome in outcomes):
            return "no stored episode succeeds"
        if measure.fail and not any(outcome.failed for outcome in outcomes):
            return "no stored episode fails"
        if not measure.success and not any(episode.source.startswith("policy") for episode in self.episodes):
            return "no trained policy has been seen yet"
        return None


class DryRun(ScoredBank):
    """The reward, and the `episodes` in the bank's `folders` with the `loops` of each. Faults raise `RewardFault`."""

    def __init__(self, env: Description, spec: RewardSpec, folders: Iterable[Path]) -> None:
        self.env, self.spec = env, spec
        self.reward = GuardedReward(spec.source, env.names, combiner=spec.combiner)
        self.episodes, self.loops = load_bank(folders, self.reward.reads)
        self.dataflow = Dataflow(spec.source, env.names)
        self.tracer = ConditionTracer()

    @cached_property
    def bank(self) -> list[Rescored]:  # type: ignore[override]
        """The terms are computed on first use, so that slow code is refused before."""
        spec, tracer = self.spec, self.tracer
        traced = GuardedReward(spec.source, self.env.names, tracer.visit, tracer.hooks, spec.combiner)
        return rescored(traced, self.episodes, self.env.task)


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
