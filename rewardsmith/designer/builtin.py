"""The designers that need no language model: weighted terms, or signals in order of importance."""

import random
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from ..data.description import Description
from ..errors import Finding
from ..futures import ready
from ..reward.source import constants
from .protocol import Brief, Draft
from .signals import Signal

Weights = dict[str, float]


@dataclass(frozen=True)
class Term:
    """`expr` is scaled so that a weight of 1 earns about 1 in a good episode. `lines` run before it."""

    expr: str
    signal: Signal | None = None
    lines: tuple[str, ...] = ()
    memory: str | None = None


def term_library(env: Description, signals: Sequence[Signal], endure: bool) -> dict[str, Term]:
    measure = env.task.measure
    terms = {"alive": Term("~s.terminated / SPAN"), "time": Term("-1.0 / SPAN")}
    terms["ended"] = Term("-1.0 * (s.terminated & ~s.success)" if measure.success else "-1.0 * s.terminated")
    if measure.success:
        terms["success"] = Term("s.success * np.where(s.terminated, 1.0, 1.0 / SPAN)")
    if (fail := env.measures.get("fail")) and "def " not in fail and "#" not in fail:
        terms["fail"] = Term(f"-1.0 * ({' '.join(fail.split())}) * np.where(s.terminated, 1.0, 5.0 / SPAN)")
    for signal in signals:
        name, now = signal.name, _call(signal, "s")
        # A running cost makes finishing attractive, and a running income makes lasting attractive.
        terms[f"{name}_level"] = Term(f"{now} / SPAN" if endure else f"({now} - 1.0) / SPAN", signal)
        if signal.kind == "score" and measure.score_by == "sum":
            zero = -signal.low / (signal.high - signal.low)
            terms["score_sum"] = Term(f"({now} - {zero:.4g}) / SPAN".replace("- -", "+ "), signal)
        if not _reads_prev(signal):
            terms[f"{name}_gain"] = Term(f"({now} - {_call(signal, 'prev')})", signal)
            best = f"best_{name}"
            lines = (
                f"{best} = np.maximum(mem.{best}, {_call(signal, 'prev')})",
                f"mem.{best} = np.maximum({best}, {now})",
            )
            terms[f"{name}_record"] = Term(f"(mem.{best} - {best})", signal, lines, best)
    return terms


def faithful_term(env: Description) -> str:
    """The term whose sum over an episode is the score itself, or comes nearest to it."""
    shapes = {"sum": "score_sum", "last": "score_gain", "max": "score_record"}
    return shapes.get(env.task.measure.score_by, "score_level")


def write_reward(weights: Mapping[str, float | None], library: Mapping[str, Term], env: Description) -> str:
    """The terms come in the order of `weights`. One whose weight is None gets no constant."""
    chosen = {name: library[name] for name in weights}
    head = [f"{name.upper()} = {float(f'{weight:.2g}')}" for name, weight in weights.items() if weight is not None]
    weighted = {name: f"{name.upper()} * {_factor(t.expr)}" if weights[name] else t.expr for name, t in chosen.items()}
    if any("SPAN" in term.expr for term in chosen.values()):
        head.append(f"SPAN = {_span(env)}  # steps over which a running term adds up to its weight")
    if memory := [f'"{term.memory}": -np.inf' for term in chosen.values() if term.memory]:
        head.append(f"MEMORY = {{{', '.join(memory)}}}")
    helpers = [_helper(signal) for signal in dict.fromkeys(term.signal for term in chosen.values() if term.signal)]
    body = [f"    {line}" for term in chosen.values() for line in term.lines]
    body += [
        "    return {",
        *(f'        "{name}": {expr},' for name, expr in weighted.items()),
        "    }",
    ]
    blocks = [
        "\n".join(["import numpy as np\n", *head]).strip(),
        *helpers,
        "\n".join(["def reward(s, prev, mem):", *body]),
    ]
    return "\n\n\n".join(blocks) + "\n"


def _factor(expr: str) -> str:
    return expr if expr[0] != "-" else f"({expr})"


def _span(env: Description) -> int:
    horizon, gamma = env.task.horizon or 1, env.task.train.gamma
    return horizon if gamma == 1 else max(1, min(horizon, round(1 / (1 - gamma))))


def _reads_prev(signal: Signal) -> bool:
    return re.search(r"\bprev\b", signal.expr) is not None


def _call(signal: Signal, state: str) -> str:
    return f"{signal.name}(s, prev)" if _reads_prev(signal) else f"{signal.name}({state})"


def _helper(signal: Signal) -> str:
    # Past its threshold, a test of success has nothing more to give.
    value = f"np.minimum({signal.expr}, 0.0)" if signal.kind == "goal" else f"({signal.expr})"
    shifted = f"{value} - {signal.low}".replace("- -", "+ ")
    return (
        f"def {_call(signal, 's')}:\n"
        '    """About 0 at the worst that was seen before training, and 1 at the best."""\n'
        f"    return ({shifted}) / {signal.high - signal.low:.4g}"
    )


class BuiltinDesigner:
    """`endure` says that longer episodes are better ones, and `risky` that an episode can end badly."""

    def __init__(self, env: Description, signals: Sequence[Signal], endure: bool, risky: bool) -> None:
        self._env, self._endure = env, endure
        self._library = term_library(env, signals, endure)
        if not risky:
            del self._library["ended"]
        self._fields = [signal.name for signal in signals if signal.kind == "field"]
        self._guides = [signal.name for signal in signals if signal.kind in ("score", "goal")] or self._fields[:1]

    def propose(self, briefs: Sequence[Brief]) -> list[Future[Draft]]:
        drafts = []
        for brief in briefs:
            weights = self._design(brief, random.Random(f"{self._env.task.search.seed} {brief.id}"))
            weights = dict(sorted(weights.items()))
            idea = f"A weighted sum of {', '.join(weights)}."
            drafts.append(ready(Draft(write_reward(weights, self._library, self._env), idea, final=True)))
        return drafts

    def repair(self, brief: Brief, draft: Draft, findings: Sequence[Finding]) -> Future[Draft]:
        return ready(replace(draft, final=True))

    def _design(self, brief: Brief, rng: random.Random) -> Weights:
        parents = list(filter(None, (self._weights_of(parent.code) for parent in brief.parents)))
        if not parents or brief.move == "fresh":
            if brief.round == 1 and brief.slot < len(plain := self._plain_designs()):
                return plain[brief.slot]
            return _jitter(self._grow(self._grow(rng.choice(self._plain_designs()), rng), rng), rng)
        # A method that names no move leaves the choice to us.
        move = brief.move if brief.move in ("retune", "cross", "restructure") else rng.choice(["retune", "restructure"])
        if move == "retune":
            return _jitter(parents[0], rng)
        if move == "cross":
            names = sorted({name for parent in parents for name in parent})
            return _jitter({name: rng.choice([p[name] for p in parents if name in p]) for name in names}, rng, 0.3)
        kept = dict(parents[0])
        if shaping := [name for name in kept if name != "success" and len(kept) > 2 and rng.random() < 0.5]:
            del kept[rng.choice(shaping)]
        return self._grow(kept, rng)

    def _plain_designs(self) -> list[Weights]:
        """The first things that a person would try."""
        endings = {"success": 2.0, "ended": 1.0 if self._env.task.measure.success or self._endure else 0.0}
        endings["alive" if self._endure else "fail"] = 0.5
        gains = {f"{name}_gain": 1.0 for name in self._guides}
        levels = {f"{name}_level": 1.0 for name in self._guides}
        faithful = {faithful_term(self._env): 2.0}
        goals = {name: weight for name, weight in gains.items() if not name.startswith("score")}
        designs = [
            {**endings, **goals, **faithful} if faithful.keys() & self._library.keys() else {**endings, **gains},
            {**endings, **levels, **{f"{name}_level": 1.0 for name in self._fields[:2]}, "ended": 3 * endings["ended"]},
            {**endings, **gains, **levels, "ended": 2 * endings["ended"]},
            {**endings, **{f"{name}_record": 1.0 for name in self._guides + self._fields[:3]}},
        ]
        known = [{name: w for name, w in design.items() if w and name in self._library} for design in designs]
        return [design or {"alive": 1.0} for design in known]

    def _grow(self, weights: Weights, rng: random.Random) -> Weights:
        unused = [name for name in self._library if name not in weights]
        return {**weights, rng.choice(unused): rng.lognormvariate(0, 1)} if unused else _jitter(weights, rng)

    def _weights_of(self, code: str) -> Weights:
        named = constants(code)
        return {name: named[name.upper()] for name in self._library if name.upper() in named}


def _jitter(weights: Weights, rng: random.Random, spread: float = 0.8) -> Weights:
    return {name: weight * rng.lognormvariate(0, spread) for name, weight in weights.items()}


class RankingDesigner:
    """The first candidate has all the signals. Each later one drops another of the least important."""

    def __init__(self, env: Description, signals: Sequence[Signal], endure: bool, risky: bool) -> None:
        self._env = env
        given = [f"({' '.join(expr.split())})" for expr in env.task.parts.signals]
        self._ranked = {f"signal_{place}": Term(expr) for place, expr in enumerate(given, 1)}
        if not given:
            library = term_library(env, signals, endure)
            guides = [f"{s.name}_gain" for kind in ("goal", "field") for s in signals if s.kind == kind]
            graded = next((name for name in (faithful_term(env), *guides) if name in library), "alive")
            names = ["success", "fail" if "fail" in library or not risky else "ended", graded]
            self._ranked = {name: library[name] for name in names if name in library}

    def propose(self, briefs: Sequence[Brief]) -> list[Future[Draft]]:
        drafts = []
        for brief in briefs:
            earlier = (brief.round - 1) * len(briefs) + brief.slot
            names = list(self._ranked)[: max(len(self._ranked) - earlier, 1)]
            code = write_reward(dict.fromkeys(names), self._ranked, self._env)
            drafts.append(ready(Draft(code, f"Signals, most important first: {', '.join(names)}.", final=True)))
        return drafts

    def repair(self, brief: Brief, draft: Draft, findings: Sequence[Finding]) -> Future[Draft]:
        return ready(replace(draft, final=True))
