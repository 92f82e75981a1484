"""NaN in what a measure reads. Every comparison with it is false, so a test would pass or fail in silence."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..core.state import State
from .formulas import Formula
from .sim import Arrays


class NanInputs:
    """Follows NaN in the fields `names` through one step's formulas."""

    def __init__(self, names: list[str], values: Arrays, before: Arrays, live: np.ndarray | None) -> None:
        self._names, self._live = names, live
        # For `s` and for `prev`: what to say of each field that is NaN, or was worked out from one that is.
        self._causes = [self._nan_among(names, each) for each in (values, before)]

    def derive(self, name: str, formula: Formula, s: State, prev: State) -> np.ndarray:
        """The value of the field `name`."""
        value, cause = self._run(formula, formula, s, prev)
        if name in self._names:
            self._causes[0] |= {name: cause} if cause else self._nan_among([name], {name: value, "step": s.step})
        return value

    def measure(
        self, formula: Formula, call: Callable[[State, State], np.ndarray], s: State, prev: State
    ) -> np.ndarray:
        value, cause = self._run(formula, call, s, prev)
        if cause:
            remedy = "Mend the field, or say what NaN means there, with np.isnan or np.nan_to_num."
            raise InputError("bad-field", f"{cause}, and `{formula.key}` reads it. {remedy}")
        return value

    def _run(
        self, formula: Formula, call: Callable[[State, State], np.ndarray], s: State, prev: State
    ) -> tuple[np.ndarray, str | None]:
        if not any(self._causes):
            return call(s, prev), None
        met: list[tuple[str, str]] = []
        value = call(*(_watched(state, causes, met) for state, causes in zip((s, prev), self._causes, strict=True)))
        return value, next((cause for name, cause in met if name not in formula.nan_expected), None)

    def _nan_among(self, names: list[str], values: Arrays) -> dict[str, str]:
        causes = {}
        for name in names:
            if (array := values.get(name)) is None or array.dtype.kind != "f" or not (nan := np.isnan(array)).any():
                continue
            if (present := values.get(f"{name}_present")) is not None and present.shape == nan.shape[:2]:
                nan[~present] = False  # Padding may be NaN on purpose.
            rows = nan.reshape(len(nan), -1).any(axis=1) & (True if self._live is None else self._live)
            if rows.any():
                causes[name] = f"The field `{name}` is NaN at step {values['step'][rows.argmax()]}"
        return causes


def _watched(state: State, causes: Mapping[str, str], met: list[tuple[str, str]]) -> State:
    class Watched(State):
        def __getattribute__(self, name: str) -> Any:
            met.extend([(name, causes[name])] if name in causes else [])
            return super().__getattribute__(name)

    return Watched(vars(state))
