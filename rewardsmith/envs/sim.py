"""The protocol that every simulator adapter follows."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import gymnasium as gym
import numpy as np

from ..task.field import Field

Arrays = dict[str, np.ndarray]
# NumPy arrays in a `Sim`, and torch tensors in a `device.DeviceSim`.
Array = TypeVar("Array")


class Reading(NamedTuple, Generic[Array]):
    """What some envs show now, one row each, in arrays that the simulator will not touch again.

    `obs` has one array for each leaf of the observation space, named as `spaces.leaves` names them
    (`obs` for a flat observation). `values` has the selected fields, as float64, int64 or bool.
    After a reset, `unset` flags, by field, the rows that hold a placeholder. `lost` has, by env, the message of an
    exception that cost an episode: a step then truncates it and repeats its last row, and a reset has tried again.
    `masks` flags the legal ones among `Actions.outputs`, if the env has action masks.
    """

    obs: dict[str, Array]
    values: dict[str, Array]
    unset: Mapping[str, Array] = {}
    lost: Mapping[int, str] = {}
    masks: np.ndarray | None = None


class Stepped(NamedTuple, Generic[Array]):
    """The true state after a step, with the env's own reward and end flags, each of shape (N,)."""

    reading: Reading[Array]
    native_reward: Array
    terminated: Array
    truncated: Array


class Sim(Protocol[Array]):
    """N envs stepped at once. It never resets an env unasked, and need not enforce `time_limit`.

    An env that diverges, or raises and cannot go on, is an `InputError` with the code `env-error` or `diverged`.
    """

    name: str
    num_envs: int
    observation_space: gym.Space
    action_space: gym.Space
    dt: float
    time_limit: int | None
    fields: dict[str, Field]

    def select(self, names: Collection[str]) -> None:
        """Compute only these of `fields` from the next reset on. At first none is selected."""

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading[Array]:
        """Start new episodes in the envs `ids` (ascending) and read just those. No seeds: their streams go on."""

    def step(self, actions: Array, live: np.ndarray | None = None) -> Stepped[Array]:
        """Apply one row of `actions` to each env. Rows outside the mask `live` are finite but mean nothing."""

    def close(self) -> None: ...


def innermost(sim: Sim) -> Any:
    """The simulator itself, where `sim` only copies its tensors to NumPy."""
    return getattr(sim, "inner", sim)


@runtime_checkable
class HasCurriculum(Protocol):
    """A simulator whose difficulty follows its count of steps, and perhaps a level of terrain for each env."""

    def curriculum(self) -> dict[str, int]:
        """How many `terms` and `terrain_levels` it has. Empty if it has neither."""

    def terrain_levels(self) -> np.ndarray:
        """Each env's, or zeros."""

    def curriculum_held(self, step: int, levels: np.ndarray) -> AbstractContextManager[None]:
        """Within it, resets start at this step and on these levels. Afterwards the curriculum goes on from them."""


@runtime_checkable
class Reseedable(Protocol):
    """A `Sim` whose envs may take a seed for a fresh start, as of a curriculum. Training seeds only their first reset.

    Any other `Sim` is given a seed for every episode.
    """

    def reseed(self, ids: np.ndarray, seeds: Sequence[int]) -> None:
        """Set the random generators of the envs `ids`, so that their next episodes can be played again."""


@runtime_checkable
class KeepsInfo(Protocol):
    """A `Sim` that steps real envs, and so has their `info`."""

    def info_numbers(self, ids: Sequence[int]) -> list[dict[str, float]]:
        """For each of the envs `ids`, the single numbers in its latest `info`. Nested keys are joined by dots."""


@runtime_checkable
class OptionalNativeReward(Protocol):
    """A `Sim` for which the env's own reward is costly. While `wants_native` is false, it may give NaN instead."""

    wants_native: bool
