"""Between an env's own spaces and the flat arrays that policies and simulators use."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from ..errors import InputError
from ..task.field import identifier
from ..task.settings import Probed

_ARRAYS = (Box, Discrete, MultiDiscrete, MultiBinary)
# An action without bounds is passed on unscaled, within this range.
_UNBOUNDED_LIMIT = 10.0
_STATE_TYPES = {"b": np.bool_, "i": np.int64, "u": np.int64}
_SHORTEST_IMAGE_SIDE = 16
_LARGEST_PIXEL = 1e6


@dataclass(frozen=True)
class Leaf:
    """One array inside a space, and the keys that lead to it."""

    path: tuple[Any, ...]
    space: Any

    def pick(self, value: Any) -> Any:
        for key in self.path:
            value = value[key]
        return value

    @property
    def size(self) -> int:
        return int(np.prod(self.space.shape))

    @property
    def image_axis(self) -> int | None:
        """For an image, the axis of its height, which that of its width follows. The others are channels or frames."""
        sides = [min(pair) for pair in itertools.pairwise(self.space.shape)] if isinstance(self.space, Box) else []
        return int(np.argmax(sides)) if max(sides, default=0) >= _SHORTEST_IMAGE_SIDE else None

    @property
    def dtype(self) -> type | None:
        """Its type in the state, whatever the env returns. None for a Box of integers: some hold fractions."""
        if not isinstance(self.space, Box):
            return np.int64
        return np.float64 if self.space.dtype.kind == "f" else None

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest value of each entry, flat."""
        if isinstance(self.space, Box):
            return self.space.low.ravel().astype(float), self.space.high.ravel().astype(float)
        if isinstance(self.space, MultiBinary):
            return np.zeros(self.size), np.ones(self.size)
        low = np.ravel(self.space.start).astype(float)
        return low, low + np.ravel(self.space.n if isinstance(self.space, Discrete) else self.space.nvec) - 1


def _walk(space: gym.Space, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if isinstance(space, Dict | Tuple):
        for key, part in space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces):
            yield from _walk(part, (*path, key))
    else:
        yield Leaf(path, space)


def leaves(space: gym.Space) -> dict[str, Leaf]:
    """The numeric parts of an observation space by name. Text and the like are left out."""
    named: dict[str, Leaf] = {}
    for leaf in _walk(space):
        if isinstance(leaf.space, _ARRAYS):
            keys = ("obs", *leaf.path) if not leaf.path or isinstance(space, Tuple) else leaf.path
            name = identifier("_".join(map(str, keys)))
            while name in named:
                name = f"obs_{name}"
            named[name] = leaf
    if not named:
        raise InputError("unsupported-env", f"The observation space {space} has no numeric part. Wrap the env.")
    return named


def canonical(array: np.ndarray) -> np.ndarray:
    """A copy in the type that the state uses: bool, int64 or float64."""
    return array.astype(_STATE_TYPES.get(array.dtype.kind, np.float64))


class _Image:
    def __init__(self, leaf: Leaf, axis: int) -> None:
        height, width = leaf.space.shape[axis : axis + 2]
        self.shape, self._axis = (leaf.size // (height * width), height, width), axis
        top = float(np.abs(leaf.bounds).max())
        self._scale = np.float32(1 / top if 0 < top < _LARGEST_PIXEL else 1)

    def pixels(self, batch: np.ndarray) -> np.ndarray:
        return np.moveaxis(batch, (self._axis + 1, self._axis + 2), (-2, -1)) * self._scale


class Observations:
    """Flattens observations into the policy's input. Discrete parts become one-hot.

    Images come first, scaled from 0 to 1. `images` gives the (channels, height, width) of each.
    """

    def __init__(self, space: gym.Space) -> None:
        self.leaves = leaves(space)
        axes = {name: leaf.image_axis for name, leaf in self.leaves.items()}
        self._images = {name: _Image(self.leaves[name], axis) for name, axis in axes.items() if axis is not None}
        self._flat = isinstance(space, Box) and len(space.shape) == 1
        self.images = [image.shape for image in self._images.values()]
        # For each discrete leaf: the lowest value, size and first column of each entry, and the columns in all.
        self._one_hots: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray, int]] = {}
        for name, leaf in self.leaves.items():
            if isinstance(leaf.space, Discrete | MultiDiscrete):
                low, high = leaf.bounds
                sizes = (high - low + 1).astype(np.int64)
                self._one_hots[name] = low.astype(np.int64), sizes, np.cumsum(sizes) - sizes, int(sizes.sum())

    def split(self, observations: list[Any]) -> dict[str, np.ndarray]:
        """One fresh array for each leaf, from one observation for each env."""
        return {name: np.array([leaf.pick(obs) for obs in observations]) for name, leaf in self.leaves.items()}

    def encode(self, parts: Mapping[str, np.ndarray], dtype: type = np.float32) -> np.ndarray:
        if self._flat:
            return parts["obs"].astype(dtype)
        images = [image.pixels(parts[name]) for name, image in self._images.items()]
        others = [self._one_hot(name, parts[name]) for name in self.leaves if name not in self._images]
        return side_by_side(images + others, dtype)

    def _one_hot(self, name: str, part: np.ndarray) -> np.ndarray:
        if name not in self._one_hots:
            return part
        low, sizes, offsets, width = self._one_hots[name]
        index = part.reshape(len(part), -1).astype(np.int64, copy=False) - low
        if np.count_nonzero(outside := index // sizes):
            value, space = part[outside.any(axis=1)][0], self.leaves[name].space
            raise InputError("env-error", f"The observation `{name}` is {value}, outside its space {space}.")
        hot = np.zeros((len(part), width), np.float32)
        hot[np.arange(len(part))[:, None], index + offsets] = 1.0
        return hot


def side_by_side(parts: list[np.ndarray], dtype: type = np.float32) -> np.ndarray:
    """Arrays of N rows as one matrix."""
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=dtype)


class ObsScaling:
    """Brings entries of the policy's input that are huge, tiny or far from zero to a size that float32 can hold.

    Each of `entries` is an index, an offset and a scale. The trainer's own normaliser does the rest.
    """

    def __init__(self, entries: Sequence[Sequence[float]]) -> None:
        index, self._offset, self._scale = np.reshape(entries, (-1, 3)).T
        self._index = index.astype(int)

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        scaled = obs.copy()
        scaled[:, self._index] = (obs[:, self._index] - self._offset) / self._scale
        return scaled.astype(np.float32)

    @staticmethod
    def fit(obs: np.ndarray) -> list[list[float]]:
        """The entries that these rows of float64 call for."""
        mean, sd = obs.mean(axis=0), (obs - obs[0]).std(axis=0)
        # Rounding leaves a trace in an entry that is really constant.
        varies = sd > 1e-14 * np.maximum(np.abs(mean), min(sd.max(initial=0.0), 0.1))
        awkward = np.where(varies, (sd < 1e-3) | (sd > 1e6) | (np.abs(mean) > 1e3 * sd), np.abs(mean) > 1e3)
        scale = np.where(varies, sd, 1.0)
        return [[index, float(mean[index]), float(scale[index])] for index in np.flatnonzero(awkward).tolist()]


class Actions:
    """An action in its three forms: the policy's output, the flat row that is applied, and the env's own type.

    The policy chooses integers from 0 if every part is discrete, and otherwise numbers from -1 to 1. `choices` has
    the options of each discrete action, and a network has `outputs`: one for each option, or else for each entry.
    """

    def __init__(self, space: gym.Space, unbounded_range: float = Probed.unbounded_range) -> None:
        self._space: Any = space
        self._leaves = list(_walk(space))
        if not self._leaves or not all(isinstance(leaf.space, _ARRAYS) for leaf in self._leaves):
            wanted = "Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"
            raise InputError("unsupported-env", f"The action space {space} is not supported. Use {wanted}.")
        self.low, self.high = (np.concatenate(side) for side in zip(*(x.bounds for x in self._leaves), strict=True))
        self.discrete = not any(isinstance(leaf.space, Box) for leaf in self._leaves)
        self.is_integer = np.concatenate([np.full(x.size, x.space.dtype.kind != "f") for x in self._leaves])
        self._rounds = bool(self.is_integer.any())
        self._dtype = np.result_type(*(leaf.space.dtype for leaf in self._leaves))
        self.shape: tuple[int, ...] = self._leaves[0].space.shape if isinstance(space, _ARRAYS) else self.low.shape
        # Halved, as the range of a float64 overflows.
        unbounded = self.high / 2 - self.low / 2 > unbounded_range / 2
        # An unbounded entry is centred on zero, or as near to it as a bound on one side allows.
        centre = np.clip(0.0, self.low + 1, self.high - 1)
        low, high = np.where(unbounded, centre - 1, self.low), np.where(unbounded, centre + 1, self.high)
        self.middle, self.half = (high + low) / 2, (high - low + self.is_integer) / 2
        self.choices: list[int] = (self.high - self.low + 1).astype(int).tolist() if self.discrete else []
        self.outputs = sum(self.choices) or len(self.low)
        self.policy_space: gym.Space
        if self.discrete:
            self.policy_space = Discrete(self.choices[0]) if len(self.choices) == 1 else MultiDiscrete(self.choices)
        else:
            limit = np.where(unbounded, _UNBOUNDED_LIMIT, 1.0).astype(np.float32)
            self.policy_space = Box(-limit, limit)

    @property
    def labels(self) -> tuple[str, ...]:
        """Names of the entries of a flat action, where the space is made of parts."""
        named = [("_".join(map(str, leaf.path)), leaf.size) for leaf in self._leaves if leaf.path]
        return tuple(name if size == 1 else f"{name}[{i}]" for name, size in named for i in range(size))

    @property
    def idle(self) -> np.ndarray:
        """The applied action nearest to zero."""
        return self.clip(np.zeros(self.low.shape))

    def clip(self, applied: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(applied, self.low), self.high).astype(self._dtype)

    def decode(self, chosen: np.ndarray) -> np.ndarray:
        """The rows to apply for the policy's outputs."""
        if self.discrete:
            return (chosen.reshape(len(chosen), -1) + self.low).astype(self._dtype)
        return self.from_unit(chosen)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        """The rows to apply for numbers that span each entry's range from -1 to 1, discrete entries too."""
        applied = self.middle + self.half * unit
        return self.clip(np.where(self.is_integer, np.rint(applied), applied) if self._rounds else applied)

    def from_outputs(self, outputs: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """The rows to apply for a network's outputs. Each discrete action takes its legal option with the highest."""
        if not self.discrete:
            return self.from_unit(outputs)
        outputs = outputs if masks is None else np.where(masks, outputs, -np.inf)
        parts = np.split(outputs, np.cumsum(self.choices)[:-1], axis=1)
        return self.decode(np.stack([part.argmax(axis=1) for part in parts], axis=1))

    def sample(self, rng: np.random.Generator, count: int, masks: np.ndarray | None = None) -> np.ndarray:
        if masks is not None:
            return self.from_outputs(rng.random(masks.shape), masks)
        return self.from_unit(rng.uniform(-1.0, 1.0, (count, len(self.low))))

    def flatten(self, action: Any) -> np.ndarray:
        """The applied row for an action of the env's own type."""
        return self.clip(np.concatenate([np.ravel(leaf.pick(action)) for leaf in self._leaves]))

    def native(self, row: np.ndarray) -> Any:
        """An applied row as the env's own type."""
        return self._build(self._space, row, 0)[0]

    def native_batch(self, rows: Any, typed: Callable[[Any, np.dtype], Any]) -> Any:
        """Applied rows, in any library's array, as a vector env takes them. `typed` gives a part its type."""
        ends = itertools.accumulate(leaf.size for leaf in self._leaves)
        parts = (
            typed(rows[:, end - leaf.size : end].reshape(len(rows), *leaf.space.shape), leaf.space.dtype)
            for leaf, end in zip(self._leaves, ends, strict=True)
        )

        def build(space: Any) -> Any:
            if isinstance(space, Dict):
                return {key: build(part) for key, part in space.spaces.items()}
            return tuple(map(build, space.spaces)) if isinstance(space, Tuple) else next(parts)

        return build(self._space)

    def flatten_batch(self, actions: Any, as_numpy: Callable[[Any], np.ndarray]) -> np.ndarray:
        """The applied rows for a vector env's own actions."""
        return self.clip(side_by_side([as_numpy(leaf.pick(actions)) for leaf in self._leaves], float))

    def _build(self, space: Any, row: np.ndarray, at: int) -> tuple[Any, int]:
        if isinstance(space, Discrete):
            return int(row[at]), at + 1
        if isinstance(space, _ARRAYS):
            end = at + (len(row) if space is self._space else math.prod(space.shape or ()))
            return row[at:end].astype(space.dtype).reshape(space.shape), end
        parts = []
        for part in space.spaces.values() if isinstance(space, Dict) else space.spaces:
            value, at = self._build(part, row, at)
            parts.append(value)
        return dict(zip(space.spaces, parts, strict=True)) if isinstance(space, Dict) else tuple(parts), at
