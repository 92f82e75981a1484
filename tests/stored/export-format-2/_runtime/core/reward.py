"""Calling a function that has a reward's signature, and reading what it returns."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .findings import Finding, RewardFault
from .state import Memory, State

Terms = dict[str, np.ndarray]

MAX_TERMS = 64
MAX_NAME = 80
_EXAMPLE = 'Return a dict of named terms, such as {"progress": progress, "effort": -0.01 * effort}.'


class Program:
    """`function(s, prev, mem)`, whose trailing parameters may be left out, and its declared MEMORY."""

    def __init__(self, function: Callable[..., Any], declared: Any = None) -> None:
        self._function = function
        self._declared = {} if declared is None else declared
        self._arity = _arity(function)
        self.remembers = self._arity == 3 and bool(self.memory(1)._starts)

    def memory(self, num_envs: int) -> Memory:
        return Memory(self._declared, num_envs)

    def __call__(self, s: State, prev: State, mem: Memory) -> Any:
        return self._function(*(s, prev, mem)[: self._arity])


class Reward(Program):
    """A program that returns terms."""

    def terms(self, s: State, prev: State, mem: Memory) -> Terms:
        """Each term as a float array of shape (N,)."""
        returned = self(s, prev, mem)
        named = returned if isinstance(returned, Mapping) else {"reward": returned}
        if not 0 < len(named) <= MAX_TERMS:
            raise RewardFault(Finding("contract", f"It returned {len(named)} terms, not 1 to {MAX_TERMS}.", _EXAMPLE))
        return {name: _term(name, value, mem._count) for name, value in named.items()}


def total(terms: Terms) -> np.ndarray:
    """The sum of the terms."""
    first, *rest = terms.values()
    return sum(rest, first)


def _arity(function: Callable[..., Any]) -> int:
    """How many of (s, prev, mem) to pass. A parameter with a default counts only under the usual name."""
    count = 0
    for usual, parameter in zip(("s", "prev", "mem"), inspect.signature(function).parameters.values(), strict=False):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return 3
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
    array = value if type(value) is np.ndarray else _as_array(value)
    if array is None or array.dtype.kind not in "biuf":
        kind = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
        raise RewardFault(Finding("contract", f"`{name}` is {kind}, not numbers.", _EXAMPLE, term=name))
    if array.shape == (count,):
        return array.astype(np.float64)
    if array.ndim == 0:
        return np.full(count, array, np.float64)
    raise RewardFault(
        Finding(
            "shape",
            f"`{name}` has shape {array.shape} for N = {count} envs, not (N,).",
            "Reduce over the last axis with axis=-1 and no keepdims; (N,) with (N, 1) broadcasts to (N, N).",
            term=name,
        )
    )


def _as_array(value: Any) -> np.ndarray | None:
    if isinstance(value, tuple):
        return None
    try:
        return np.asarray(value)
    except ValueError:
        return None
