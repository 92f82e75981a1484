"""The order of a run's candidates: by the measures, unless a person's preferences or rules say otherwise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..data.metrics import Result
from ..files import read_json
from ..stats.preferences import Choice, Preferences
from ..stats.ranking import rank_by_rules, shows_signal
from ..task.settings import Rule
from .folder import NATIVE, Candidate, RunFolder
from .layout import RESULT
from .steering import Judge, Preference, read_steering

_JUDGES: dict[Judge, str] = {"model": "a model's verdict on its frames", "person": "a person's preference"}


class Leaderboard:
    """Ranks by what the run folder holds at this moment. It runs no stored code."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._task, self.steering = run, run.stored_task, read_steering(run.path)
        self.rules = [*self._task.rules.values(), *self.steering.rules]
        # A model's verdict comes after the measures, and a person has the last word.
        self._verdicts: dict[Judge, Preferences] = {}
        self._leading: dict[Judge, str | None] = {}
        if self.steering.preferences:
            self._weigh_choices()

    def _weigh_choices(self) -> None:
        """A choice counts only while both its candidates have a policy."""
        known = {c.id for c in self._run.candidates() if c.result and c.status in ("trained", "stopped")}
        for by in _JUDGES:
            now = self._leading[by] = self._leader_now()
            own = [each for each in self.steering.preferences if each.by == by and not each.withdrawn]
            choices = [
                Choice(each.better, each.worse, each.leader if each.leader in (None, *known) else now)
                for each in own
                if {each.better, each.worse} <= known
            ]
            self._verdicts[by] = Preferences(choices, now)

    def leader_without(self, by: Judge) -> str | None:
        """Who leads if this judge's choices, and any that beat them, are left aside."""
        return self._leading[by] if self._leading else self._leader_now()

    def _leader_now(self) -> str | None:
        leader = self.leader(self._run.settled_candidates()) if self._run.state.baselines else None
        return leader.id if leader else None

    @property
    def choices(self) -> list[Preference]:
        """All that were ever made, each with whether it counts."""
        latest = {(each.by, each.better, each.worse): each for each in self.steering.preferences if not each.withdrawn}
        counting = [each for each in latest.values() if self._verdicts[each.by].counts(each.better, each.worse)]
        return [replace(each, counts=each in counting) for each in self.steering.preferences]

    def preferred_to(self, candidate: Candidate) -> list[str]:
        """Those that a person has put above it, directly or through a chain."""
        return self._verdicts["person"].above(candidate.id) if self._verdicts else []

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
            order += rank_by_rules(results, self.rules, values, self.baselines) if results else []
        for verdict in self._verdicts.values():
            order = verdict.ordered(order)
        return [by_id[id] for id in order]

    def contenders(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that may win, best first: a person's favourite, and the fully trained that beat the baselines."""
        order = self.ranked(candidates)
        if not self._task.measure.defined:
            return order if len(order) == 1 else [c for c in order if self.judge_of(c)]
        return [
            c
            for c in order
            if self.judge_of(c) == "person"
            or (c.status == "trained" and c.result and shows_signal(c.result, *self.baselines))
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

    def judge_of(self, candidate: Candidate) -> Judge | None:
        """Whose choices make it the leader, if anyone's."""
        by, favourite = next(
            ((by, v.favourite) for by, v in reversed(self._verdicts.items()) if v.favourite), (None, None)
        )
        return by if favourite == candidate.id else None

    def reason(self, winner: Candidate) -> str:
        """What chose it."""
        if judge := self.judge_of(winner):
            return _JUDGES[judge]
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
    def baselines(self) -> tuple[Result, Result]:
        stored: Mapping[str, dict] = self._run.state.baselines
        return Result(**stored["random"]), Result(**stored["idle"])
