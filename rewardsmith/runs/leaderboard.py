"""The order of a run's candidates: by the measures, unless a person's preferences or rules say otherwise."""

from collections.abc import Mapping, Sequence

from ..data.metrics import Result
from ..files import read_json
from ..stats.ranking import favoured_and_rejected, rank_by_rules, shows_signal
from ..task.settings import Rule
from .folder import NATIVE, Candidate, RunFolder
from .layout import RESULT
from .steering import read_steering

_JUDGES = {"person": "a person's preference", "model": "a model's verdict on its frames"}


class Leaderboard:
    """Ranks by what the run folder holds at this moment. It runs no stored code."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._task, self.steering = run, run.stored_task, read_steering(run.path)
        self.rules = [*self._task.rules.values(), *self.steering.rules]
        self._verdicts = {by: favoured_and_rejected(self.steering.pairs(by)) for by in ("person", "model")}

    def value(self, stage: str | None, rule: Rule) -> float | None:
        """The rule's value for the policy in the folder `stage`, if it has been measured."""
        path = self._run.path / (stage or "") / rule.key / RESULT
        return read_json(path).get("value") if stage and path.is_file() else None

    def values(self, candidate: Candidate) -> list[float | None]:
        """For each of `rules`: those of the task file, and then those from remarks."""
        own = candidate.result.rules if candidate.result else {}
        return [*map(own.get, self._task.rules), *(self.value(candidate.stage, rule) for rule in self.steering.rules)]

    def meets_requirements(self, candidate: Candidate) -> bool:
        return not any(map(Rule.shortfall, self.rules, self.values(candidate)))

    def ranked(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that have a result, best first. A fully trained one comes before any that lost a race."""
        by_id = {candidate.id: candidate for candidate in candidates}
        # In an exact tie the env's own reward stays. Of others, the quickest is the least likely to owe it to its seed.
        candidates = sorted(candidates, key=lambda c: (c.code != NATIVE, -c.success_in_training))
        order: list[str] = []
        for status in ("trained", "stopped"):
            results = {c.id: c.result for c in candidates if c.result and c.status == status}
            values = {id: self.values(by_id[id]) for id in results}
            order += rank_by_rules(results, self.rules, values, self._baselines) if results else []
        # A person has the last word.
        for favoured, rejected in (self._verdicts["model"], self._verdicts["person"]):
            known = set(order)
            unjudged = [id for id in order if id not in favoured and id not in rejected]
            order = [id for id in (*favoured, *unjudged, *rejected) if id in known]
        return [by_id[id] for id in order]

    def contenders(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that may win, best first: a person's favourites, and the fully trained that beat the baselines."""
        order = self.ranked(candidates)
        if not self._task.measure.defined:
            return order if len(order) == 1 else [c for c in order if self.judge_of(c)]
        return [
            c
            for c in order
            if self.judge_of(c) == "person"
            or (c.status == "trained" and c.result and shows_signal(c.result, *self._baselines))
        ]

    def leader(self, candidates: Sequence[Candidate]) -> Candidate | None:
        first = next(iter(self.contenders(candidates)), None)
        if first and first.id in self._run.state.lost_to_native and self.judge_of(first) != "person":
            return next((candidate for candidate in candidates if candidate.code == NATIVE), first)
        return first

    def best(self, candidates: Sequence[Candidate]) -> tuple[str | None, str | None]:
        """The winner's id and what chose it: as the search left them, unless somebody has spoken since."""
        state = self._run.state
        if self.steering.entries == state.entries_seen or not state.baselines:
            return state.best, state.selected_by
        winner = self.leader(candidates)
        if winner and winner.id in state.confirmations and not state.best and not self.judge_of(winner):
            return None, None  # It has already failed its confirmation.
        return (winner.id, self.reason(winner)) if winner else (None, None)

    def judge_of(self, candidate: Candidate) -> str | None:
        """Who favours it, if anyone."""
        return next((by for by, (favoured, _) in self._verdicts.items() if candidate.id in favoured), None)

    def reason(self, winner: Candidate) -> str:
        """What chose it."""
        if judge := self.judge_of(winner):
            count = len(self.steering.pairs("person" if judge == "person" else "model"))
            return _JUDGES[judge] + (f" (Bradley-Terry over {count} choices)" if count > 1 else "")
        if winner.code == NATIVE and self._run.state.lost_to_native:
            return "being unbeaten on fresh seeds"
        measure = self._task.measure
        first = "success" if measure.success else "fail rate" if measure.fail and measure.score else None
        measures = ", then ".join(filter(None, [first, measure.score and "score"]))
        measures += f", over {len(winner.by_seed)} seeds" if winner.by_seed else ""
        if self.rules:
            unmet = "" if self.meets_requirements(winner) else " (which it does not meet)"
            whose = "a person's" if self.steering.rules else "the task's"
            return f"{whose} rules{unmet}" + (f" and {measures}" if measures else "")
        if measures and self._task.parts.selection != "measures":
            return f"a proxy person, who goes by {measures}"
        return measures or "being the only one"

    @property
    def _baselines(self) -> tuple[Result, Result]:
        stored: Mapping[str, dict] = self._run.state.baselines
        return Result(**stored["random"]), Result(**stored["idle"])
