"""The designer that needs no language model: a search over weighted terms built from the measures and fields."""

import random
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from ..core.description import Description
from ..core.findings import Finding
from ..core.futures import ready
from ..core.source import constants
from .protocol import Brief, Draft
from .signals import Signal
from .terms import faithful_term, term_library, write_reward

Weights = dict[str, float]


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
