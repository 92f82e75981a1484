"""How far the state can go beyond what the bank has seen, and made-up states that go so far.

What never happens in the bank may yet happen in skilled play. These states tell that from what cannot happen.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..data.description import Description
from ..data.episodes import CHUNK, Episode
from ..envs.spaces import leaves
from ..envs.task_env import TaskEnv
from ..reward.program import State

# `possible` states keep only to each field's bounds. `plausible` ones also stay within reach of what was seen.
Reach = Literal["possible", "plausible"]
# Which of the values at which a field was seen to stop are taken for its bounds. A closed door stops it too.
Stops = Literal["all", "zero", "none"]
# Skilled play is taken to go at most this many times further than the range seen.
FURTHER = 2.0
# It may go as far as a bound that is within this many such ranges. One further off was declared carelessly.
_NEAR_BOUND = 10.0
# A quantity with no more values than this is a count or a flag, however it is stored.
FEW_VALUES = 32
_UNBOUNDED, _ANY_DISTANCE = 1e18, 1e9
_BATCHES, _FEWEST_STOPS, _SAMPLE = 4, 3, 2000
_PART = re.compile(r"\s*s\.(\w+)(\[[^\]]*\])?\s*")
_MAGNITUDE = re.compile(r"\s*(np\.(linalg\.norm|abs|hypot|sqrt)|abs)\(((?:[^()]|\([^()]*\))*)\)\s*")
_DISTANCE = re.compile(r"(^|_)dist(ance)?(_|$)")


def declared_bounds(task_env: TaskEnv, episodes: Sequence[Episode]) -> dict[str, list[list[float | None]]]:
    """For each field that the env's spaces bound, the lows and the highs of its entries, flat. None is no bound."""
    rows, parts = episodes[0].rows, leaves(task_env.sim.observation_space)
    bounds = {name: np.array(parts[key].bounds) for name, key in task_env.observed.items() if name in rows}
    bounds["action"] = np.array([task_env.actions.low, task_env.actions.high], float)
    for name, spec in task_env.task.fields.items():
        if name in rows and (part := _PART.fullmatch(spec.expr or "")) and part[1] in bounds:
            own, whole = (_stacked(episodes, field).T for field in (name, part[1]))
            places: dict[bytes, list[int]] = {}
            for at, column in enumerate(whole):
                places.setdefault(column.tobytes(), []).append(at)
            found = [places.get(column.tobytes(), []) for column in own]
            if all(len(each) == 1 for each in found):
                bounds[name] = bounds[part[1]][:, [each[0] for each in found]]
    known = {name: np.where(np.abs(ends) < _UNBOUNDED, ends, None) for name, ends in bounds.items()}  # type: ignore[call-overload]
    return {name: ends.tolist() for name, ends in known.items() if any(end is not None for end in ends.flat)}


def _stacked(episodes: Sequence[Episode], name: str) -> np.ndarray:
    return np.concatenate([e.rows[name].reshape(len(e) + 1, -1) for e in episodes], dtype=float)


@dataclass(frozen=True)
class _Extent:
    """One field. Each pair has the least and the most of each of its entries, flat: `seen` in the bank, `changes` in
    one step of it, and `bounds` in any play. `whole` flags the entries that were always whole numbers."""

    like: np.ndarray
    seen: np.ndarray
    changes: np.ndarray
    bounds: np.ndarray
    whole: np.ndarray

    def draw(self, reach: Reach, corners: np.ndarray, upward: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Its values after and before a step. The rows `corners` are at limits, with odds `upward` for the upper."""
        (low, high), shape = self.seen, (len(corners), len(self.whole))
        size = np.maximum(np.abs(low), np.abs(high))
        unit = np.where(low < high, np.minimum(high - low, size), np.maximum(size, 1.0))
        room = unit * (FURTHER if reach == "plausible" else _ANY_DISTANCE)
        room = np.where(np.abs(self.bounds - self.seen) <= _NEAR_BOUND * unit, np.inf, room)
        floor, ceiling = np.maximum(low - room[0], self.bounds[0]), np.minimum(high + room[1], self.bounds[1])

        def anywhere() -> np.ndarray:
            up, beyond = rng.random(shape) < upward, unit * 10 ** rng.uniform(-2, 1.5, shape)
            outside = np.where(up, high + beyond, low - beyond)
            inside = rng.uniform(low - 0.05 * unit - self.whole / 2, high + 0.05 * unit + self.whole / 2, shape)
            values = np.where(rng.random(shape) < rng.random((shape[0], 1)) ** 2, outside, inside)
            return np.where(corners, np.where(up, ceiling, floor), values * (rng.random(shape) > 0.03))

        def kept(values: np.ndarray) -> np.ndarray:
            values = np.clip(values, floor, ceiling)
            return np.where(self.whole, np.round(values), values)

        # A change keeps to the directions seen, so that what only ever rose does not fall.
        fall, rise = np.where(low < high, (1 + FURTHER) * self.changes, [-unit, unit])
        share = np.where(corners, rng.random(shape) < 0.5, rng.random(shape))
        after = kept(anywhere())
        before = after - (fall + share * (rise - fall))
        if reach == "possible":
            before = np.where(rng.random((shape[0], 1)) < 0.5, before, rng.permuted(anywhere(), axis=0))
        return [rows.reshape(-1, *self.like.shape).astype(self.like.dtype) for rows in (after, kept(before))]


class MadeUpStates:
    """Transitions in which each of the fields `names` goes its own way, up to its limits."""

    def __init__(self, env: Description, episodes: Sequence[Episode], names: Sequence[str], stops: Stops) -> None:
        self._horizon, first = env.task.horizon or 1, episodes[0].rows
        self._fixed = {name: first[name][0] for name in ("horizon", "dt") if name in names}
        self._extents = {
            name: _extent(env, episodes, name, stops) for name in names if name not in ("step", *self._fixed)
        }

    def batches(self, reach: Reach) -> Iterator[tuple[State, State]]:
        """Each is `s` and `prev` for `CHUNK` envs."""
        rng = np.random.default_rng(0)
        for _ in range(_BATCHES):
            corners, upward = rng.random((CHUNK, 1)) < 0.25, rng.choice([0.0, 0.5, 0.5, 1.0], (CHUNK, 1))
            pairs = {name: extent.draw(reach, corners, upward, rng) for name, extent in self._extents.items()}
            pairs |= {name: [np.full(CHUNK, value)] * 2 for name, value in self._fixed.items()}
            step = rng.integers(1, self._horizon + 1, CHUNK)
            step = np.where(corners[:, 0], rng.choice([1, self._horizon], CHUNK), step)
            pairs["step"] = [step, step - 1]
            for name in pairs.keys() & {"terminated", "truncated"}:
                pairs[name][1][:] = False
            s, prev = (State({name: pair[at] for name, pair in pairs.items()}) for at in (0, 1))
            yield s, prev


def _extent(env: Description, episodes: Sequence[Episode], name: str, stops: Stops) -> _Extent:
    like, values = episodes[0].rows[name][0], _stacked(episodes, name)
    if name == "action":  # Its zero at reset was never chosen.
        values[_stacked(episodes, "step")[:, 0] == 0] = np.nan
    values[~np.isfinite(values)] = np.nan
    owner = np.repeat(np.arange(len(episodes)), [len(episode) + 1 for episode in episodes])
    within = owner[1:] == owner[:-1]
    seen, changes = _ends(values), _ends(np.diff(values, axis=0)[within])
    changes = np.array([np.minimum(changes[0], 0), np.maximum(changes[1], 0)])
    bounds = _stated_bounds(env, name, like, seen, stops)
    sample = np.sort(values[:: max(len(values) // _SAMPLE, 1)], axis=0)
    continuous = (np.diff(sample, axis=0) > 0).sum(axis=0) > FEW_VALUES
    whole = ~(np.abs(values - np.round(values)) > 0).any(axis=0)
    for side, end in enumerate(seen if stops != "none" else []):
        # A continuous quantity that runs into exactly the same value in several episodes is clipped there.
        there = values == end
        arrives = there[1:] & ~there[:-1] & within[:, None]
        candidates = continuous & ~whole & arrives.any(axis=0) & ((end == 0) | (stops == "all"))
        for entry in np.flatnonzero(candidates):
            if len({episodes[at].seed for at in np.unique(owner[1:][arrives[:, entry]])}) >= _FEWEST_STOPS:
                bounds[side, entry] = end[entry]
    return _Extent(like, seen, changes, bounds, whole & ((seen[0] < seen[1]) | (like.dtype.kind != "f")))


def _ends(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num([np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)])


def _stated_bounds(env: Description, name: str, like: np.ndarray, seen: np.ndarray, stops: Stops) -> np.ndarray:
    """Those that follow from the field's type, its space or its definition, unless the env oversteps them."""
    stated = np.array(env.bounds.get(name, [[None] * like.size] * 2), float)
    definition = spec.expr if (spec := env.task.fields.get(name)) else None
    # The distance to a line turns negative beyond it, so a name counts only once all kinds of play have been seen.
    by_name = stops == "all" and (not definition or _PART.fullmatch(definition)) and "signed" not in name
    if like.dtype.kind == "b":
        stated[:] = [[0.0], [1.0]]
    elif _MAGNITUDE.fullmatch(definition or "") or (by_name and _DISTANCE.search(name)):
        stated[0] = np.fmax(stated[0], 0.0)
    elif name == "action":
        stated = np.where(np.isnan(stated), seen, stated)
    return np.where([stated[0] <= seen[0], stated[1] >= seen[1]], stated, [[-np.inf], [np.inf]])
