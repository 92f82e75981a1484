"""Episodes from one start: the best that reaches the goal, and whether one that does not earns more."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.description import Description
from .returns import SHORT_TRAINING, Rescored, quickest, split_by_measures

# No stored play is optimal, so a rival must beat the goal by this share of the size of the goal's terms.
MARGIN = 0.05
# A lead that leaves no doubt. It is asked for where a short training on the reward reached the goal `MOSTLY`.
CLEAR_LEAD, MOSTLY = 0.3, 0.8
_NEAR_BEST = 0.8


@dataclass(frozen=True)
class Start:
    """All the episodes `played` from a start, the good one that earns most, and the poor ones.

    It is `solved` if the `goal` is a success, which `settles_at_once` if no later step can undo one. It is `learnt` if
    a short training on the reward does well. It is not `shared` if the env gave its episodes different starts.
    """

    played: list[Rescored]
    goal: Rescored
    poor: list[Rescored]
    solved: bool
    settles_at_once: bool
    learnt: bool = False
    shared: bool = True

    @cached_property
    def passive(self) -> list[Rescored]:
        return [each for each in self.played if each.episode.source in ("idle", "standing")]

    @cached_property
    def stricter(self) -> "Start | None":
        """If the goal scores well short of the best: the start with a near-best play as its goal, and it as rival."""
        if self.solved:
            return None
        real = [e for e in self.played if not (e.constructed or e.episode.outcome.score_is_void)]
        scores = {each: each.episode.outcome.merit[1] for each in real}
        bar = min(_NEAR_BEST * max(scores.values()) + (1 - _NEAR_BEST) * self.floor, max(scores.values()))
        if scores[self.goal] >= bar:
            return None
        best = max((each for each in scores if scores[each] >= bar), key=lambda each: each.optimistic_value)
        return replace(self, goal=best, poor=[self.goal], learnt=False)

    @property
    def floor(self) -> float:
        """The score of doing nothing."""
        return max(each.episode.outcome.merit[1] for each in self.passive)

    def crashes_for_free(self, each: Rescored) -> bool:
        """Whether the env truncated it where other play went on, so that training counts it as going on too."""
        return each.episode.outcome.cut_short and any(len(e.episode) > len(each.episode) for e in self.played)

    def repeats(self, rival: Rescored, term: str) -> bool:
        """Whether the term pays `rival` more in all than the whole way to success, and so is no one-off gain."""
        on_the_way = self.goal.terms.get(term, np.zeros(1))[: max(self.goal.arrival - 1, 0)]
        # One that overshoots into a crash has merely gone further, and one from another start may have had further.
        once = abs(on_the_way.sum()) * (2 if rival.ends_early or not self.shared else 1) + on_the_way.max(initial=0.0)
        return not self.solved or rival.terms[term].sum() > once

    def value_of(self, rival: Rescored) -> float:
        """Its return. A slow approach looks like a steady income, but would not go on past the time limit."""
        passing = (pay for term, pay in rival.beyond.items() if pay > 0 and not self.repeats(rival, term))
        return rival.value - sum(passing)

    def lead(self, rival: Rescored) -> float:
        """How much more than the goal it earns, as a share of the size of the goal's terms."""
        size = max(abs(self.goal.optimistic_value), sum(map(abs, self.goal.term_returns.values())), 1e-6)
        return (self.value_of(rival) - self.goal.optimistic_value - 1e-9) / size

    def beats(self, rival: Rescored, margin: float = MARGIN) -> bool:
        """Whether `rival` earns more than the goal. Short of success, it must do so undiscounted too: a play may
        earn early and throw its score away late."""
        goal, margin = self.goal, max(margin, CLEAR_LEAD) if self.learnt or not self.shared else margin
        if self.lead(rival) <= margin:
            return False
        return self.solved or rival.rewards.sum() > goal.rewards.sum() + min(margin, 0) * abs(goal.rewards.sum()) + 1e-9


def starts_of(bank: Sequence[Rescored], env: Description) -> list[Start]:
    """The starts from which there is a good episode and a poor one. Only successes are good, if the bank has any."""
    by_seed: dict[int, list[Rescored]] = {each.episode.seed: [] for each in bank if each.episode.source == "idle"}
    for each in bank:
        by_seed.get(each.episode.seed, []).append(each)
    trained = [each for each in bank if each.episode.source == SHORT_TRAINING]
    # One episode that breaks a limit may be clumsy. A policy that nearly always does has learnt to.
    void = [each for each in trained if each.episode.outcome.score_is_void and not each.ends_early]
    void = void if len(void) >= 0.9 * len(trained) else []
    any_success, starts, good = any(each.episode.outcome.success for each in bank), [], set()
    for played in by_seed.values():
        split = split_by_measures(played, env)
        poor = list(dict.fromkeys([*split.poor, *(each for each in void if each in played)]))
        if split.good and split.solved == any_success:
            good |= set(split.good)
            goal = max(quickest(split.good), key=lambda each: each.optimistic_value)
            starts += [Start(played, goal, poor, split.solved, env.task.measure.success_when == "any")] if poor else []
    learnt = bool(trained) and len(good.intersection(trained)) >= MOSTLY * len(trained)
    if not env.ignores_seed:
        return [replace(start, learnt=learnt) for start in starts]
    # A poor play may only have had the luckier start, so it must beat the luckiest good one.
    best = max((start.goal for start in starts), key=lambda each: each.optimistic_value, default=None)
    return [replace(start, goal=best, learnt=learnt, shared=False) for start in starts if best]
