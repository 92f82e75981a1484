"""A reward run on the episode bank, with its code traced: what every check of the critic is given."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.description import COMMON_FIELDS, Description
from ..data.episodes import CONSTRUCTED, Episode
from ..data.relevance import fields_to_trace
from ..errors import InputError, RewardFault
from ..reward.program import Terms
from ..reward.sandbox import GuardedReward
from ..reward.spec import RewardSpec
from ..task.settings import replays
from .episode_bank import Loop, load_bank, spliced
from .returns import Rescored, Split, rescored, split_by_measures
from .starts import Start, starts_of
from .stillness import moving_entries, paid_at_rest
from .tracing import ConditionTracer, Dataflow

# Besides those that the reward reads.
TRACED_FIELDS = 12


class NotChecked(NamedTuple):
    """What a check gives when the bank lacks the episodes that would settle it."""

    code: str
    reason: str


class ScoredBank:
    """The `episodes`, and in `bank` each with a reward's terms. A check that needs no code asks for no more."""

    env: Description
    episodes: list[Episode]
    bank: list[Rescored]
    # Those that the episodes have.
    fields: list[str]

    @cached_property
    def split(self) -> Split:
        """The bank's clearly good and clearly poor episodes."""
        split = split_by_measures(self.bank, self.env)
        if replays(self.env.task):
            return split
        # Untrained play does well only from a lucky start, which a sound reward need not pay for.
        return replace(split, good=[e for e in split.good if e.episode.source.startswith(("policy", "guide"))])

    @cached_property
    def starts(self) -> list[Start]:
        return starts_of(self.bank, self.env)

    @property
    def lacks_success(self) -> bool:
        """Whether the task has a test of success, which no stored episode passes."""
        return bool(self.env.task.measure.success) and not self.split.solved

    def read_by(self, term: str) -> list[str]:
        """Those of the `fields`, besides the common ones, on which the term may depend."""
        return [name for name in self.fields if name not in COMMON_FIELDS]

    def paid_at_rest(self, each: Rescored, steps: Sequence[int], stretch: slice) -> Terms | None:
        """What it would be paid at rest after each of the `steps`, with the usual action of a `stretch` of steps.

        That is not known of a reward without code, or one that fails at rest.
        """
        return None


class DryRun(ScoredBank):
    """The reward, and the `episodes` in the bank's `folders` with the `loops` of each. Faults raise `RewardFault`."""

    def __init__(self, env: Description, spec: RewardSpec, folders: Iterable[Path]) -> None:
        self.env, self.spec, self._folders = env, spec, list(folders)
        self.reward = spec.load(env.names)
        self.fields = list(dict.fromkeys([*self.reward.reads, *fields_to_trace(env)[:TRACED_FIELDS], "action"]))
        self.episodes, self.loops = load_bank(self._folders, self.fields)
        self.dataflow = Dataflow(spec.source, env.names)
        self.tracer = ConditionTracer()

    @cached_property
    def _traced(self) -> GuardedReward:
        return self.spec.load(self.env.names, self.tracer.visit, self.tracer.hooks)

    @cached_property
    def bank(self) -> list[Rescored]:  # type: ignore[override]
        """The terms are computed on first use, so that slow code is refused before."""
        return rescored(self._traced, self.episodes, self.env.task)

    def score(self, episodes: Sequence[Episode]) -> list[Rescored]:
        """Episodes that do not join the bank."""
        return rescored(self.reward, episodes, self.env.task, self.episodes)

    def add(self, episodes: Sequence[Episode]) -> None:
        """Have episodes that were played for this reward join the bank."""
        added = rescored(self._traced, episodes, self.env.task, self.episodes)
        # A term that is returned only now and then is 0 where it is not.
        names = dict.fromkeys(name for each in (*self.bank[:1], *added[:1]) for name in each.terms)
        for each in (*self.bank, *added):
            each.terms.update({name: np.zeros(len(each.episode)) for name in names if name not in each.terms})
        self.bank, self.episodes = [replace(each) for each in (*self.bank, *added)], [*self.episodes, *episodes]
        self.loops += [[] for _ in episodes]
        for name in ("split", "starts"):
            vars(self).pop(name, None)

    @cached_property
    def starts(self) -> list[Start]:
        return starts_of([*self.bank, *self._endless_loops()], self.env)

    def read_by(self, term: str) -> list[str]:
        return [name for name in super().read_by(term) if name in self.dataflow.of_term(term)]

    def paid_at_rest(self, each: Rescored, steps: Sequence[int], stretch: slice) -> Terms | None:
        actions = each.episode.rows["action"][1:][stretch]
        usual = np.sort(actions, axis=0)[len(actions) // 2] if self.env.discrete else actions.mean(axis=0)
        try:
            return paid_at_rest(self.reward, self._moving, each.episode, steps, usual)
        except (RewardFault, InputError):
            return None  # It may divide by a speed that is never 0 in the env.

    @cached_property
    def _moving(self) -> dict[str, np.ndarray]:
        played = [episode for episode in load_bank(self._folders, None)[0] if episode.source not in CONSTRUCTED]
        return moving_entries(played, self.reward.reads)

    def _endless_loops(self) -> list[Rescored]:
        """For each start, the standstill and the cycle that seem to pay most, played on to the time limit."""
        seeds = {episode.seed for episode in self.episodes if episode.source == "idle"}
        chosen: dict[tuple[int, bool], tuple[float, Episode, Loop]] = {}
        for each, loops in zip(self.bank, self.loops, strict=True):
            # In a loop that begins late, what was earned on the way there would pass for the loop's own reward.
            early = [loop for loop in loops if 2 * loop.end <= each.horizon and each.episode.seed in seeds]
            so_far = np.append(0.0, np.cumsum(each.rewards * each.gamma ** np.arange(len(each.rewards))))
            for loop in sorted(early, key=lambda loop: not loop.is_standstill):
                per_step, key = each.rewards[loop.start : loop.end].mean(), (each.episode.seed, loop.is_standstill)
                estimate = so_far[loop.start] + each.gamma**loop.start * per_step / max(1 - each.gamma, 1e-3)
                if key not in chosen or estimate > chosen[key][0]:
                    chosen[key] = estimate, each.episode, loop
        return self.score([spliced(episode, loop, self.env.task.horizon or 1) for _, episode, loop in chosen.values()])
