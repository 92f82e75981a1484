"""Running generated reward code so that each way it can go wrong becomes a finding. For workers only."""

import ast
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from . import sandboxed
from .combiners import COMBINERS
from .errors import InputError, suggest
from .findings import Finding, RewardFault
from .reward import Reward, Terms
from .source import names_read
from .state import Memory, State, UnknownField

T = TypeVar("T")

CALL_SECONDS = 2.0
# Rewards are stored as float32 and their returns are squared by the normaliser.
LARGEST = 1e30


class _Overran(BaseException):
    """Raised inside reward code by the timer."""


class GuardedReward(Reward):
    """A reward loaded behind the allow-list. Every fault is a `RewardFault` with its line.

    Its terms come as `combiner` shapes them.
    """

    def __init__(
        self,
        source: str,
        fields: Collection[str],
        transform: Callable[[ast.Module], ast.Module] | None = None,
        extra: Mapping[str, object] | None = None,
        combiner: str = "sum",
    ) -> None:
        self.source, self._shape = source, COMBINERS[combiner].shape
        self._fields = fields
        names = names_read(source)
        self.reads = [name for name in fields if names is None or name in names]
        self._timed = threading.current_thread() is threading.main_thread()
        if sys.platform != "win32" and self._timed:
            signal.signal(signal.SIGPROF, _overrun)
        namespace = self._guard(sandboxed.load, source, fields, "reward", transform, extra or {})
        self._guard(super().__init__, namespace["reward"], namespace.get("MEMORY"))

    def terms(self, s: State, prev: State, mem: Memory) -> Terms:
        terms = self._guard(super().terms, s, prev, mem)
        values = np.concatenate(list(terms.values()))
        if np.count_nonzero(np.abs(values) < LARGEST) < len(values):
            raise self._non_finite(terms, s, prev)
        return self._shape(terms)

    def line_of(self, term: str | None) -> int | None:
        """The line that names a term; for a bare array, the last `return`."""
        nodes = list(ast.walk(ast.parse(self.source)))
        naming = [n.lineno for n in nodes if isinstance(n, ast.Constant) and term and n.value == term]
        naming += [n.lineno for n in nodes if isinstance(n, ast.keyword) and term and n.arg == term]
        return max(naming or [n.lineno for n in nodes if isinstance(n, ast.Return)], default=None)

    def _guard(self, function: Callable[..., T], *args: Any) -> T:
        try:
            self._set_timer(CALL_SECONDS)
            try:
                return function(*args)
            finally:
                self._set_timer(0)
        except (Exception, _Overran) as error:
            finding = self._explain(error)
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == sandboxed.FILENAME]
            line = finding.line or (frames[-1].lineno if frames else None)
            if line is None and finding.code not in ("syntax", "forbidden"):
                line = self.line_of(finding.term)
            raise RewardFault(replace(finding, line=line)) from None

    def _set_timer(self, seconds: float) -> None:
        """It counts CPU time, so that a busy machine cannot change a verdict. Windows has only the deadline."""
        if sys.platform != "win32" and self._timed:
            signal.setitimer(signal.ITIMER_PROF, seconds)

    def _explain(self, error: BaseException) -> Finding:
        said = f"{type(error).__name__}: {str(error)[:300].strip().rstrip('.')}."
        if isinstance(error, RewardFault):
            return error.finding
        if isinstance(error, _Overran):
            remedy = "It runs at every step: use array operations, and only short loops that always end."
            return Finding("timeout", f"One call ran for more than {CALL_SECONDS:g} s.", remedy)
        if isinstance(error, UnknownField):
            return unknown_field(error.name or "", self._fields)
        if "read-only" in said:
            remedy = "Build a new array instead: `x = s.a - s.b`, `np.where(...)` or `.copy()`."
            return Finding("mutates-input", "It writes into `s` or `prev`, which are read-only.", remedy)
        if "truth value of an array" in said or "converted to Python scalars" in said:
            return Finding("crash", said, "Every field holds N envs: use np.where, & and | in place of if, and, or.")
        if "broadcast" in said or "too many indices" in said:
            return Finding("shape", said, "Check the fields' shapes: the first axis is the env. Index as x[:, 0].")
        return Finding("crash", said, "Correct that line; the code runs in NumPy on arrays of N envs.")

    def _non_finite(self, terms: Terms, s: State, prev: State) -> Exception:
        name, values = next((name, v) for name, v in terms.items() if not np.abs(v).max() < LARGEST)
        env = int(np.argmax(~(np.abs(values) < LARGEST)))
        inputs = {field: vars(s)[field][env] for field in self.reads}
        for field in self.reads:
            if np.isnan(inputs[field]).any() or np.isnan(vars(prev)[field][env]).any():
                where = f"The field `{field}` is NaN at step {s.step[env]} or just before"
                return InputError("diverged", f"{where}. The env or the task's field is at fault, not the reward.")
        shown = ", ".join(
            f"s.{field} = {np.array2string(np.asarray(value), precision=4, threshold=8)}"
            for field, value in list(inputs.items())[:8]
        )
        message = f"`{name}` is {values[env]:g} at step {s.step[env]}" + (f", where {shown}." if shown else ".")
        remedy = "Guard divisions, logs and roots, and do not subtract from a memory that starts at infinity."
        return RewardFault(Finding("non-finite", message, remedy, name, self.line_of(name)))


def guarded_expression(text: str, fields: Collection[str]) -> Callable[[State, State], Any]:
    """An expression over `s` and `prev` under the guards of a reward. Its value is left as it comes."""
    code = GuardedReward(f"def reward(s, prev):\n    return ({text}\n)", fields)
    memory = code.memory(0)
    return lambda s, prev: code._guard(code, s, prev, memory)


def unknown_field(name: str, fields: Collection[str], line: int | None = None) -> Finding:
    return Finding("unknown-field", f"The state has no field `{name}`.", suggest(name, fields), line=line)


def _overrun(*_: object) -> None:
    raise _Overran
