"""What a learned reward goes by: its features, the questions that it puts to a labeller, and their labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError, suggest
from ..reward.method import BLENDS, Method
from ..reward.spec import RewardSpec
from .description import Description

# By default features have up to this many entries. Those that are named may have the second figure.
USUAL_FEATURES, MOST_FEATURES = 64, 512
_NO_FEATURES = ("action", "step", "horizon", "dt", "terminated", "truncated", "success")


@dataclass(frozen=True)
class Question:
    """`inputs` has a row for the reward model, or two to compare. `measured` is the label that the measures give.

    A labeller reads the `text`, or sees the run's files `frames`, of which there is one for each row.
    """

    inputs: list[list[float]]
    measured: float | None
    text: str = ""
    frames: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Label:
    """For one row, a higher `value` is better. For two, it is 1 if the first is the better and else 0."""

    inputs: list[list[float]]
    value: float


def reward_spec(source: str, env: Description) -> RewardSpec:
    """The reward `source` under the task's method. A baseline stays as it is, whatever the method."""
    task, parts, plain = env.task, env.task.parts, RewardSpec(source, env.task.parts.combiner)
    if plain.is_baseline or not (parts.learns or parts.combiner in BLENDS):
        return plain
    method = Method(
        task.train.gamma,
        task.horizon or 1,
        bool(task.measure.success),
        parts.combiner if parts.combiner in BLENDS else "none",
        parts.reward_model,
        parts.imitation,
        parts.novelty,
        tuple(feature_fields(env)) if parts.learns else (),
        (parts.reward_model_weight, parts.imitation_weight, parts.novelty_weight),
    )
    return RewardSpec(source, parts.combiner, method=method)


def feature_fields(env: Description) -> list[str]:
    """`parts.features`, or else the task's own fields and then the env's, as far as they fit."""
    sizes, named = {each.field.name: math.prod(each.field.shape) for each in env.fields}, env.task.parts.features
    if unknown := next((name for name in named if name not in sizes), None):
        raise InputError(
            "bad-task", f"`parts.features` names `{unknown}`, which is no field. {suggest(unknown, sizes)}"
        )
    if (size := sum(map(sizes.__getitem__, named))) > MOST_FEATURES:
        raise InputError("bad-task", f"`parts.features` has {size:,} entries, and may have {MOST_FEATURES}.")
    chosen: list[str] = []
    for name in dict.fromkeys([*env.task.fields, *sizes]):
        if name in sizes and name not in _NO_FEATURES and sum(sizes[n] for n in [*chosen, name]) <= USUAL_FEATURES:
            chosen.append(name)
    if not (named or chosen):
        raise InputError("bad-task", "No field is small enough for a learned reward. Name some in `parts.features`.")
    return list(dict.fromkeys(named)) or chosen


def feature_scaling(env: Description, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The `offset` and `scale` of each entry. One that has not been seen to change is taken to have a range of 1."""
    fields = {each.field.name: each for each in env.fields}

    def entries(name: str, ends: Sequence[float | None]) -> np.ndarray:
        return np.resize([end or 0.0 for end in ends], math.prod(fields[name].field.shape))

    lows = np.concatenate([entries(name, fields[name].lows) for name in names])
    highs = np.concatenate([entries(name, fields[name].highs) for name in names])
    return {"offset": (lows + highs) / 2, "scale": 2 / np.where(highs - lows > 1e-9, highs - lows, 1.0)}


def entry_names(env: Description, names: Sequence[str]) -> list[str]:
    shapes = {each.field.name: each.field.shape for each in env.fields}
    return [name + (f"{list(index)}" if index else "") for name in names for index in np.ndindex(*shapes[name])]
