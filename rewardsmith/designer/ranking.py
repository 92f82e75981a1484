"""The designer whose rewards are signals in order of importance: the user's, or else the measures'."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from ..core.description import Description
from ..core.findings import Finding
from ..core.futures import ready
from .protocol import Brief, Draft
from .signals import Signal
from .terms import Term, faithful_term, term_library, write_reward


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
