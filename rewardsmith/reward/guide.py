"""The contract of a guide: a rough controller, `guide(s)` or `guide(s, mem)`, that runs behind a reward's barriers."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import Finding, RewardFault
from .program import Memory, Program, State, as_array
from .sandbox import Guarded, load
from .static_checks import ENTRIES


@dataclass(frozen=True)
class ActionSpec:
    """One env's action as the field `action` has it. The bounds and `is_integer` have one entry for each of its own."""

    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    is_integer: np.ndarray


class Guide(Guarded, Program):
    """A guide loaded behind the allow-list. Every fault is a `RewardFault` with its line.

    Its memory is its own, even where a reward in the same file declares entries in the same `MEMORY`.
    """

    entry = "guide"
    parameters = ENTRIES[entry]

    def __init__(self, source: str, fields: Collection[str], spec: ActionSpec) -> None:
        Guarded.__init__(self, source, fields)
        self._spec = spec
        namespace = self._guard(load, source, fields, None, {}, self.entry)
        self._guard(Program.__init__, self, namespace[self.entry], namespace.get("MEMORY"))

    def actions(self, s: State, mem: Memory) -> np.ndarray:
        """A flat row for each env, within the bounds."""
        return self._guard(self._actions, s, mem)

    def _actions(self, s: State, mem: Memory) -> np.ndarray:
        spec, rows = self._spec, self._as_rows(self(s, mem), len(s.step))
        self._refuse(~np.isfinite(rows), rows, s, "non-finite", "Guard divisions, logs and roots.")
        whole = "It takes whole numbers only: choose with np.where or np.select, or use np.rint."
        self._refuse(spec.is_integer & (rows != np.rint(rows)), rows, s, "bad-action", whole)
        if (outside := spec.is_integer & ((rows < spec.low) | (rows > spec.high))).any():
            entry = np.argwhere(outside)[0, 1]
            self._refuse(outside, rows, s, "bad-action", f"It runs from {spec.low[entry]:g} to {spec.high[entry]:g}.")
        return np.clip(rows, spec.low, spec.high)

    def _as_rows(self, returned: Any, count: int) -> np.ndarray:
        shape, size = self._spec.shape, len(self._spec.low)
        wanted = f"({', '.join(map(str, ('N', *shape)))}{'' if shape else ','})"
        remedy = f"Return one array of shape {wanted}, like `s.action`, with a row for each env."
        remedy += " Join its entries with np.stack([a, b], axis=-1)." if size > 1 else ""
        array = as_array(returned)
        if array is None or array.dtype.kind not in "biuf":
            kind = f"an array of {returned.dtype}" if isinstance(returned, np.ndarray) else type(returned).__name__
            raise RewardFault(Finding("contract", f"`guide` returned {kind}, not an array of numbers.", remedy))
        if array.shape not in ((count, *shape), (count, size), (count,) if size == 1 else None):
            message = f"`guide` returned shape {array.shape} for N = {count} envs, not {wanted}."
            raise RewardFault(Finding("shape", message, remedy))
        return np.array(array, np.float64).reshape(count, size)

    def _refuse(self, wrong: np.ndarray, rows: np.ndarray, s: State, code: str, remedy: str) -> None:
        if wrong.any():
            env, entry = np.argwhere(wrong)[0]
            what = f"Entry {entry} of the action" if rows.shape[1] > 1 else "The action"
            message = f"{what} is {rows[env, entry]:g} at step {s.step[env]}{self._inputs(s, env)}."
            raise RewardFault(Finding(code, message, remedy))
