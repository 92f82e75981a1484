"""Parts of a reward that never make a difference: terms that are always 0, and comparisons that never change.

That something never happened in the bank is no proof, as its play is clumsy. So the reward is also run on the made-up
states of `reach`, and is accused only of what does not happen there either.
"""

import ast
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ..data.episodes import CHUNK
from ..data.metrics import listed, number
from ..errors import Finding, RewardFault
from .dry_run import DryRun, NotChecked
from .reach import FURTHER, MadeUpStates, Reach, Stops
from .returns import SHORT_TRAINING
from .tracing import Condition, ConditionTracer, Record, Site, name_of

# Untrained play covers these fields' whole range, so what never happens in them there never will.
COVERED = {"action", "horizon", "dt"}
# A threshold this large, and this many times the values seen, may guard against divergence. Ten times that does.
_LARGE, _TIMES_THE_VALUES = 100.0, 10.0
# A margin that is the same in this many made-up states is held there by a bound.
_HELD = 3
_SINGULAR = {"log", "log2", "log10", "sqrt", "divide", "true_divide", "reciprocal"}
_FINITE_TESTS = {"isnan", "isinf", "isfinite"}

# Why a condition never changed. It is `impossible` within the fields' bounds, `far` beyond what was seen, an `exact`
# test of floats, a `guard`, `fixed` by the code's own constants, or `open`: it may yet change.
Cause = Literal["impossible", "far", "exact", "guard", "fixed", "open"]


def dead_terms(run: DryRun) -> Iterator[Finding | NotChecked]:
    bank, steps, evidence = run.bank, sum(map(len, run.episodes)), _Evidence(run)
    for name in bank[0].terms:
        if not (fields := run.dataflow.of_term(name)) or any(each.terms[name].any() for each in bank):
            continue
        behind = list(run.dataflow.behind_term(name))
        places = {_place(node) for node in behind}
        sites = {site for site in run.tracer.records if _place(evidence.condition(site).node) in places}
        causes = {evidence.cause(site) for site in evidence.gates if site in sites}
        if causes <= {"guard", "fixed"} and evidence.is_safeguard(name, causes, behind):
            continue
        decisive = not evidence.unseen or "impossible" in causes or fields <= COVERED
        # Made-up states seldom meet narrow tests of several quantities at once, which skilled play may.
        if causes <= {"guard", "fixed"} and len({evidence.tested(site) for site in sites - {*evidence.constant}}) > 1:
            decisive = False
        tried = evidence.possible if evidence.unseen else evidence.plausible
        if "open" in causes or not decisive or tried is None or name in tried.paid:
            yield NotChecked("dead-term", f"`{name}` was always 0, but {evidence.doubt}.")
            continue
        reads = listed([f"`{field}`" for field in sorted(fields)], 6)
        message = f"`{name}` is 0 at all {steps:,} steps of {len(bank)} varied episodes. It reads {reads}."
        remedy = "Set its threshold within the range of those fields, or remove it."
        yield Finding("dead-term", message, remedy, name, severity="warning")


def constant_conditions(run: DryRun) -> Iterator[Finding | NotChecked]:
    evidence, undecided = _Evidence(run), []
    for site, record in evidence.constant.items():
        if (test := evidence.condition(site)).hinge or (cause := evidence.cause(site)) in ("guard", "fixed"):
            continue
        line = site[1][0][0] if site[1] else test.node.lineno
        where = f", as line {line} calls it," if line != test.node.lineno else ""
        said = f"`{test.text[:120]}`{where} was always {'true' if True in record.outcomes else 'false'}"
        if cause == "open":
            # One that went the other way at another call of its helper is not worth a mention.
            calls = (each for (index, _), each in run.tracer.records.items() if index == site[0])
            undecided += [f"`{test.text[:120]}`"] if all(each.outcomes == record.outcomes for each in calls) else []
            continue
        low, high = (number(end + (record.threshold or 0.0)) for end in (record.low, record.high))
        what = "the difference of its sides" if record.threshold is None else "the values compared"
        bounded = ", and the bounds of what it reads allow no other result" if cause == "impossible" else ""
        remedy = "Move the threshold into that range, or remove the test."
        remedy = "Compare floats within a tolerance." if cause == "exact" else remedy
        message = f"{said}: {what} ran from {low} to {high}{bounded}."
        yield Finding("constant-condition", message, remedy, line=line, severity="warning")
    if undecided:
        tests = listed(dict.fromkeys(undecided), 3)
        yield NotChecked("constant-condition", f"{tests} never changed, but {evidence.doubt}.")


class _Tried(NamedTuple):
    """What a reward did on made-up states: each condition's `records`, and the terms that `paid` anything."""

    records: dict[Site, Record]
    paid: set[str]


class _Evidence:
    """The conditions that were `constant` in the bank, and what tells whether they must be."""

    def __init__(self, run: DryRun) -> None:
        self.episodes = [each.episode for each in run.bank]  # Scoring the bank is what fills the tracer.
        self.env, self.tracer, self.dataflow = run.env, run.tracer, run.dataflow
        self.spec, self.reads, self.memory = run.spec, run.reward.reads, set(run.reward.memory(0)._starts)
        self.unseen = _unseen(run)
        self.doubt = self.unseen or "play that is more skilled, or more extreme, than any stored may change that"
        self.constant = {site: each for site, each in sorted(run.tracer.records.items()) if len(each.outcomes) == 1}

    def condition(self, site: Site) -> Condition:
        return self.tracer.conditions[site[0]]

    def tested(self, site: Site) -> object:
        """What it compares with a threshold, to tell tests of one quantity from those of several."""
        return site[1], frozenset(ast.dump(side) for side in self.condition(site).sides if self.dataflow.of(side))

    @property
    def gates(self) -> list[Site]:
        """Those that may hold a term at 0, which a hinge does not if it lets every value pass."""
        constant = self.constant.items()
        return [site for site, seen in constant if not (self.condition(site).hinge and True in seen.outcomes)]

    def is_safeguard(self, term: str, causes: set[Cause], behind: list[ast.AST]) -> bool:
        """Whether the term waits for a value that is not finite, or is paid only beyond a guard."""
        if any(name_of(node) in _FINITE_TESTS for node in behind):
            return True
        return "guard" in causes and self.possible is not None and term in self.possible.paid

    def cause(self, site: Site) -> Cause:
        test, seen = self.condition(site), self.constant[site]
        fields = self.dataflow.of(*test.sides)
        remembers = not self.memory.isdisjoint(
            node.attr for node in self.dataflow.behind(*test.sides) if isinstance(node, ast.Attribute)
        )
        if fields <= {"horizon", "dt"} and not remembers:
            return "fixed"
        largest = max(abs(end + (seen.threshold or 0.0)) for end in (seen.low, seen.high))
        size, scale = (abs(seen.threshold), largest) if seen.threshold else (seen.gap, seen.high - seen.low)
        size *= fields - {"horizon", "dt"} != {"step"}  # Nothing makes the clock diverge.
        if self._guards_zero(site) or size >= 10 * max(_LARGE, _TIMES_THE_VALUES * scale):
            return "guard"
        possible = self.possible.records.get(site) if self.possible else None
        if possible is None or (remembers and not test.hinge):  # Made-up states have no long past.
            return "open"
        if possible.low == possible.high and not remembers:  # A helper's option, or the size of an array.
            return "fixed"
        if possible.outcomes == seen.outcomes and not remembers:
            if test.exact and not seen.is_discrete and seen.gap < 0:
                return "exact"
            if self._is_held(possible, fields) or self._asks_for_a_negative(test, seen):
                return "impossible"
            if test.exact and not seen.is_discrete and not self.unseen:
                return "exact"
        plausible = self.plausible.records.get(site) if self.plausible and not self.unseen else None
        if not plausible or plausible.outcomes != seen.outcomes or size >= max(_LARGE, _TIMES_THE_VALUES * scale):
            return "open"
        # Made-up states seldom hit a small target, so a distance to one may yet shrink, however large it stayed.
        shrinking = seen.low > 0 and (test.hinge or seen.threshold is None or seen.threshold >= 0)
        far = seen.gap > FURTHER * max(seen.high - seen.low, seen.is_discrete) and not shrinking
        return "far" if far or self._is_held(plausible, fields) else "open"

    def _guards_zero(self, site: Site) -> bool:
        """Whether it keeps a value from zero or, in a helper that serves any range, has zero for that range's end."""
        test, seen = self.condition(site), self.constant[site]
        if seen.threshold != 0 or test.hinge:
            return seen.is_tiny
        literal = any(isinstance(side, ast.Constant) for side in test.sides)
        tested = {ast.dump(side) for side in test.sides if not isinstance(side, ast.Constant)}
        return (bool(site[1]) and not literal) or not tested.isdisjoint(self._singular)

    @cached_property
    def _singular(self) -> set[str]:
        """The expressions that the code divides by, or takes a logarithm or root of, and their parts."""
        found: list[ast.expr] = []
        for node in ast.walk(self.dataflow.tree):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod):
                found.append(node.right)
            elif isinstance(node, ast.Call) and name_of(node.func) in _SINGULAR:
                found += node.args[-1:]
        return {ast.dump(part) for node in found for part in ast.walk(node)}

    def _asks_for_a_negative(self, test: Condition, seen: Record) -> bool:
        """Whether only a negative norm would change it."""
        if seen.threshold is None or seen.threshold > 0 or (seen.threshold == 0 and test.on_tie not in seen.outcomes):
            return False
        return any(map(self.dataflow.is_magnitude, test.sides))

    def _is_held(self, tried: Record, fields: set[str]) -> bool:
        """Whether the made-up states came as near to the threshold as any can, and did not merely miss it."""
        held = tried.gap >= 0 and (tried.at_low if tried.low >= 0 else tried.at_high) >= _HELD
        if not (held and tried.is_discrete):
            return held
        # A count of many things repeats its largest value by chance.
        entries = sum(self.episodes[0].rows[name][0].size for name in fields - {"horizon", "dt"})
        return entries == 1 or fields <= COVERED or tried.gap > FURTHER * max(tried.high - tried.low, 1)

    @cached_property
    def possible(self) -> _Tried | None:
        return self._try("possible")

    @cached_property
    def plausible(self) -> _Tried | None:
        return self._try("plausible")

    @cached_property
    def _states(self) -> MadeUpStates:
        stops: Stops = "all" if not self.unseen else "none" if self.env.task.measure.success else "zero"
        return MadeUpStates(self.env, self.episodes, self.reads, stops)

    def _try(self, reach: Reach) -> _Tried | None:
        """None if the code cannot run on such states, as when it looks a field up in a table."""
        tracer, paid = ConditionTracer(), set[str]()
        try:
            reward = self.spec.load(self.env.names, tracer.visit, tracer.hooks)
            memory = reward.memory(CHUNK)
            for s, prev in self._states.batches(reach):
                with np.errstate(all="ignore"):
                    terms = reward.raw_terms(s, prev, memory)
                    paid |= {name for name, values in terms.items() if (np.abs(values) > 0).any()}
        except RewardFault:
            return None
        return _Tried(tracer.records, paid)


def _place(node: ast.AST) -> tuple[object, ...]:
    return type(node), *(getattr(node, end, None) for end in ("lineno", "col_offset", "end_lineno", "end_col_offset"))


def _unseen(run: DryRun) -> str | None:
    """What the bank lacks, in which a term or a condition might yet change."""
    measure, outcomes = run.env.task.measure, [episode.outcome for episode in run.episodes]
    if measure.success and not any(outcome.success for outcome in outcomes):
        return "no stored episode succeeds"
    if measure.fail and not any(outcome.failed for outcome in outcomes):
        return "no stored episode fails"
    if not measure.success and not any(e.source.startswith(("policy", SHORT_TRAINING)) for e in run.episodes):
        return "no trained policy has been seen yet"
    return None
