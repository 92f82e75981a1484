"""What a probe of the env found: the input to prompts, checks and baselines."""

import re
from dataclasses import dataclass, field
from typing import Literal

from ..task.field import Field
from ..task.settings import Task
from .metrics import Result

# The fields that any task may have, which say nothing of its env's own state.
COMMON_FIELDS = {"action", "step", "horizon", "dt", "terminated", "truncated", "success"}
# Names that a reward or one of its terms goes by.
REWARD_LIKE = re.compile(r"reward|(?<![a-z])rew|cost|penalt|bonus|shaping|return|\[.r(_|.\])", re.IGNORECASE)


@dataclass(frozen=True)
class FieldRange:
    """A field and the finite values seen in it. `lows` and `highs` have an entry for each of its last axis."""

    field: Field
    lows: list[float | None]
    highs: list[float | None]

    @property
    def low(self) -> float | None:
        return min((value for value in self.lows if value is not None), default=None)

    @property
    def high(self) -> float | None:
        return max((value for value in self.highs if value is not None), default=None)

    def widened(self, other: "FieldRange") -> "FieldRange":
        """With the values of both."""
        lows, highs = (
            [pick((end for end in pair if end is not None), default=None) for pair in zip(ours, theirs, strict=True)]
            for pick, ours, theirs in ((min, self.lows, other.lows), (max, self.highs, other.highs))
        )
        return FieldRange(self.field, lows, highs)


@dataclass(frozen=True)
class Description:
    """`task` has been probed: it has its horizon and adapter. `measures` holds the code that a model may see.

    `source` is the env's own code, which is read only under `search.source`. `bounds` has, for each field that the
    env's spaces bound, the lows and the highs of its entries.
    """

    task: Task
    fields: list[FieldRange]
    action_space: str
    discrete: bool
    images: bool
    measures: dict[str, str | None]
    random: Result
    idle: Result
    warnings: list[str]
    source: str = ""
    bounds: dict[str, list[list[float | None]]] = field(default_factory=dict)
    ignores_seed: bool = False

    @property
    def names(self) -> list[str]:
        return [entry.field.name for entry in self.fields]


@dataclass(frozen=True)
class SourceRange:
    """The values seen in an entry of `info` or an attribute. If `reward_like`, it may be part of the env's reward."""

    shape: list[int]
    low: float | None
    high: float | None
    varies: bool
    reward_like: bool


# How an env reports its time limit. One that is `likely` showed too seldom in the time, and one `unseen` not at all.
Limit = Literal["truncated", "terminated", "likely", "unseen", "none"]


@dataclass(frozen=True)
class Survey:
    """What an env offers to a task file. `step_seconds` is how long a step took here.

    `fields` has the shape of each field that needs no naming, and `mujoco` names those from the MuJoCo model.
    `sources` are what a `from` field could read, by their expressions.
    """

    sim: str
    horizon: int
    limit: Limit
    observation_space: str
    action_space: str
    images: bool
    masked: bool
    fields: dict[str, list[int]]
    sources: dict[str, SourceRange]
    mujoco: list[str] = field(default_factory=list)
    slow: bool = False
    step_seconds: float = 0.0


def too_easy(random: Result, idle: Result) -> str | None:
    """What to tell the user if play that has learnt nothing passes the test of success more often than not."""
    rate, player = max((random.success or 0.0, "Random play"), (idle.success or 0.0, "Doing nothing"))
    if rate <= 0.5:
        return None
    return f"{player} already succeeds in {rate:.0%} of episodes, so the test is too easy. Tighten `measure.success`."


def selection_episodes(task: Task) -> int:
    """How many episodes choose among checkpoints and candidates."""
    return task.train.eval_episodes or (32 if (task.horizon or 0) <= 400 else 16)


def holdout_episodes(task: Task) -> int:
    """How many episodes give a reported figure."""
    return task.train.eval_episodes or min(100, max(20, 30_000 // (task.horizon or 1)))
