"""A reward run on the episode bank, with its code traced: what every check of the critic is given."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..data.description import Description
from ..data.episodes import Episode
from ..reward.sandbox import GuardedReward
from ..reward.spec import RewardSpec
from ..task.settings import replays
from .episode_bank import load_bank
from .returns import Rescored, Split, rescored, split_by_measures
from .tracing import ConditionTracer, Dataflow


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
