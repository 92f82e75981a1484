"""The contract of a reward function: the state that it reads, its memory, and the terms that it returns."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..errors import Finding, RewardFault, suggest

_FLOAT = np.dtype(np.float64)
Terms = dict[str, np.ndarray]

MAX_TERMS = 64
MAX_NAME = 80
_EXAMPLE = 'Return a dict of named terms, such as {"progress": progress, "effort": -0.01 * effort}.'


class UnknownField(AttributeError):
    """Code asked the state for a field that it lacks."""


class State:
    """Named read-only arrays with the batch on the first axis. `vars(state)` lists them."""

    __reward_record__ = True

    def __init__(self, values: Mapping[str, np.ndarray]) -> None:
        for value in values.values():
            value.setflags(write=False)
        self.__dict__.update(values)

    def __getattr__(self, name: str) -> Any:
        raise UnknownField(f"there is no field `{name}`", name=name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise ValueError(f"the state is read-only, so `{name}` cannot be set")

    def __delattr__(self, name: str) -> None:
        raise ValueError(f"the state is read-only, so `{name}` cannot be deleted")


class _Widening(np.ndarray):
    """Lets `mem.total += 0.5` work on an entry that was declared as `0`, as it would on a Python number."""

    def _in_place(self, ufunc: np.ufunc, other: Any) -> np.ndarray:
        fits = np.can_cast(np.result_type(self, other), self.dtype, "same_kind")
        return ufunc(self, other, out=self if fits else None)

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self._in_place(np.add, other)

    def __isub__(self, other: Any) -> Any:  # type: ignore[misc]
        return self._in_place(np.subtract, other)

    def __imul__(self, other: Any) -> Any:  # type: ignore[misc]
        return self._in_place(np.multiply, other)

    def __itruediv__(self, other: Any) -> Any:  # type: ignore[misc]
        return self / other

    def __setitem__(self, where: Any, value: Any) -> None:
        # Writing to part of an array cannot widen it, and NumPy would round without a word.
        given = np.asarray(value)
        if self.dtype.kind != "f" and given.dtype != self.dtype and np.any(given.astype(self.dtype) != given):
            message = f"Part of a {self.dtype} array from `mem` was set to a value that it cannot hold."
            raise RewardFault(Finding("contract", message, "Declare the entry in MEMORY as a float: 0.0, not 0."))
        super().__setitem__(where, value)


class Memory:
    """One value of each declared entry for each env. Its methods are private so that any entry name is free."""

    __reward_record__ = True
    _starts: dict[str, np.ndarray]
    _count: int

    def __init__(self, declared: Any, count: int) -> None:
        self.__dict__.update(_starts=_starting_values(declared), _count=count)
        for name, start in self._starts.items():
            self._store(name, np.repeat(start[None], count, axis=0))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise self._undeclared(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._starts:
            raise self._undeclared(name)
        array, held = asarray(value).copy(), self.__dict__[name]
        if array.shape == held.shape and array.dtype is held.dtype is _FLOAT:
            self.__dict__[name] = array
            return
        wanted = held.shape
        if array.dtype.kind not in "biuf":
            message = f"`mem.{name}` was given a {type(value).__name__}, not numbers."
            raise RewardFault(Finding("contract", message, "Store a number, or an array with a row for each env."))
        if array.ndim == 0:
            array = np.broadcast_to(array, wanted).copy()
        if array.shape != wanted:
            raise RewardFault(
                Finding(
                    "shape",
                    f"`mem.{name}` was given shape {array.shape} for {self._count} envs, not {wanted}.",
                    "Declare it in MEMORY with the shape of one env's value, such as np.zeros(3).",
                )
            )
        self._store(name, array)

    def _store(self, name: str, array: np.ndarray) -> None:
        array = array.astype(np.result_type(array, self._starts[name]), copy=False)
        self.__dict__[name] = array if array.dtype.kind == "f" else array.view(_Widening)

    def _undeclared(self, name: str) -> RewardFault:
        remedy = f'Declare its starting value: MEMORY = {{"{name}": 0.0}}.'
        if self._starts:
            remedy += " " + suggest(name, self._starts)
        return RewardFault(Finding("unknown-field", f"`mem.{name}` is not in MEMORY.", remedy))

    def _restart(self, ids: np.ndarray) -> None:
        for name, start in self._starts.items():
            self.__dict__[name][ids] = start

    def _convert(self, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        for name in self._starts:
            self._store(name, convert(self.__dict__[name]))

    def _rows(self, ids: np.ndarray) -> "Memory":
        """A copy that holds only the envs `ids`."""
        part = Memory(self._starts, len(ids))
        for name in self._starts:
            part._store(name, self.__dict__[name][ids])
        return part


def _starting_values(declared: Any) -> dict[str, np.ndarray]:
    try:
        starts = {name: np.array(value) for name, value in declared.items()}
        public = all(name.isidentifier() and not name.startswith("_") for name in starts)
        if public and all(value.dtype.kind in "biuf" for value in starts.values()):
            return starts
    except (AttributeError, ValueError):
        pass
    raise RewardFault(
        Finding(
            "contract",
            "MEMORY is not a dict from names to numbers or arrays.",
            'Write it like MEMORY = {"closest": np.inf, "start": np.zeros(3)}. None is not a number, and no name '
            "starts with `_`.",
        )
    )


class Program:
    """A function of these `parameters`, of which the trailing ones may be left out, and its declared MEMORY."""

    parameters: tuple[str, ...] = ("s", "prev", "mem")

    def __init__(self, function: Callable[..., Any], declared: Any = None) -> None:
        self._function = function
        self._declared = {} if declared is None else declared
        self.arity = _arity(function, self.parameters)
        self.remembers = self.arity == len(self.parameters) and bool(self.memory(1)._starts)

    def memory(self, num_envs: int) -> Memory:
        return Memory(self._declared, num_envs)

    def __call__(self, *arguments: State | Memory) -> Any:
        return self._function(*arguments[: self.arity])


class Reward(Program):
    """A program that returns terms."""

    def terms(self, s: State, prev: State, mem: Memory) -> Terms:
        """Each term as a float array of shape (N,)."""
        return checked_terms(self(s, prev, mem), mem._count)


def checked_terms(returned: Any, count: int) -> Terms:
    named = returned if isinstance(returned, Mapping) else {"reward": returned}
    if not 0 < len(named) <= MAX_TERMS:
        raise RewardFault(Finding("contract", f"It returned {len(named)} terms, not 1 to {MAX_TERMS}.", _EXAMPLE))
    return {name: _term(name, value, count) for name, value in named.items()}


def total(terms: Terms) -> np.ndarray:
    """The sum of the terms."""
    first, *rest = terms.values()
    return sum(rest, first)


def _arity(function: Callable[..., Any], names: tuple[str, ...]) -> int:
    """How many of the arguments `names` to pass. A parameter with a default counts only under the usual name."""
    count = 0
    for usual, parameter in zip(names, inspect.signature(function).parameters.values(), strict=False):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return len(names)
        # Compared by identity, since a default may be an array.
        own_default = parameter.default is not parameter.empty and parameter.default is not None
        own_default &= parameter.name != usual
        if own_default or parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            break
        count += 1
    return count


def _term(name: Any, value: Any, count: int) -> np.ndarray:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
        message = f"A term is named {name!r:.{MAX_NAME}}; a name is text of 1 to {MAX_NAME} characters."
        raise RewardFault(Finding("contract", message, _EXAMPLE))
    array = value if type(value) is np.ndarray else as_array(value)
    if array is None or array.dtype.kind not in "biuf":
        kind = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
        raise RewardFault(Finding("contract", f"`{name}` is {kind}, not numbers.", _EXAMPLE, term=name))
    if array.shape == (count,):
        return array.astype(np.float64)
    if array.ndim == 0:
        return np.broadcast_to(array, count).astype(np.float64)
    raise RewardFault(
        Finding(
            "shape",
            f"`{name}` has shape {array.shape} for N = {count} envs, not (N,).",
            "Reduce over the last axis with axis=-1 and no keepdims; (N,) with (N, 1) broadcasts to (N, N).",
            term=name,
        )
    )


def as_array(value: Any) -> np.ndarray | None:
    if isinstance(value, tuple):
        return None
    try:
        return asarray(value)
    except ValueError:
        return None


def asarray(value: Any) -> np.ndarray:
    """An array on a device, which stands in for NumPy's, stays there."""
    return value if isinstance(value, NDArrayOperatorsMixin) else np.asarray(value)  # type: ignore[return-value]
