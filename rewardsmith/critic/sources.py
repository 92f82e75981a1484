"""The numbers in an env's `info` and attributes that a `from` field could read, without those that are constants."""

import dis
import inspect
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from ..data.description import REWARD_LIKE, SourceRange
from ..envs.sim import innermost
from ..envs.task_env import TaskEnv
from ..envs.vector import VectorSim, on_host
from .native_terms import fit_weights

_LARGEST, _MOST_KEYS, _DEEPEST = 64, 200, 3
_NOT_STATE = re.compile(r"^(metadata$|_np_random|_ezpickle|_saved_kwargs)|__|render")
_ASIDE = re.compile("render|reset")
_BOOKKEEPING = re.compile(r"^(_|reset_)|_buf$")


class Recording:
    """What one unwrapped env shows after its steps, by the expression that reads it."""

    def __init__(self, env: Any) -> None:
        self._env, self._at_first, self._return = env, set[str](), 0.0
        self._seen: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        self._rewards: list[float] = []
        self._returns: list[float] = []

    def restart(self) -> None:
        self._return = 0.0
        self._at_first = self._at_first or set(vars(self._env))

    def add(self, reward: float, info: Any) -> None:
        """A step with no `info` only counts towards the return."""
        self._return += reward
        if info is not None:
            for source, value in (*_entries("info", info), *self._attributes()):
                self._seen[source][len(self._rewards)] = value
            self._rewards.append(reward)
            self._returns.append(self._return)

    def sources(self) -> dict[str, SourceRange]:
        settable = {self._source_of(name) for name in _set_by_step(self._env)}
        found, terms = {}, self._terms()
        for source, seen in self._seen.items():
            if len({value.shape for value in seen.values()}) > 1:
                continue
            values = np.array(list(seen.values()))
            # A flag or a count that play never set off is no constant, and may be just what the goal is about.
            dormant = values.dtype == bool or not values.any() or len(seen) < len(self._rewards)
            if _varies(values) or source in settable or (source.startswith("info") and dormant):
                found[source] = _range(source, values)
                if "success" not in source and (source in terms or self._is_reward(values, list(seen))):
                    found[source] = replace(found[source], reward_like=True)
        return found

    def _terms(self) -> set[str]:
        """The real numbers that go into the reward just as they are. One that is weighted or negated is state."""
        rewards = np.array(self._rewards)
        if not rewards.size or not np.isfinite(rewards).all():
            return set()
        scalars = {
            source: np.array(list(seen.values()))
            for source, seen in self._seen.items()
            if len(seen) == len(rewards) and not any(value.shape for value in seen.values())
        }
        weights = fit_weights(rewards, {source: values.astype(float) for source, values in scalars.items()})
        return {source for source, weight in weights.items() if weight == 1 and scalars[source].dtype.kind == "f"}

    def _is_reward(self, values: np.ndarray, rows: list[int]) -> bool:
        """Whether they are the reward or its running sum, and not a flag or a count that is paid 1 each."""
        rewards, returns = np.array(self._rewards)[rows], np.array(self._returns)[rows]
        counts = values.dtype.kind != "f" and np.isin(rewards, (0, 1)).all()
        if counts or values.size != len(rows) or not _varies(rewards):
            return False
        return any(np.allclose(values.ravel(), paid, 1e-4, 1e-7) for paid in (rewards, returns))

    def _attributes(self) -> Iterator[tuple[str, np.ndarray]]:
        for name, value in vars(self._env).items():
            late = name not in self._at_first
            if name.isidentifier() and not _NOT_STATE.search(name) and not (late and isinstance(value, Mapping)):
                yield from _entries(self._source_of(name), value)

    def _source_of(self, name: str) -> str:
        """A field is read after a reset too, when an attribute that only `step` sets is not there yet."""
        return f"env.{name}" if name in self._at_first else f"getattr(env, {name!r}, None)"


def suite_sources(task_env: TaskEnv, steps: int, seconds: float) -> dict[str, SourceRange]:
    """A batch keeps its goals and the like in arrays with a row for each env, on itself or in its `info`."""
    sim = innermost(task_env.sim)
    rng, deadline = np.random.default_rng(0), time.monotonic() + seconds
    seen: dict[str, list[np.ndarray]] = defaultdict(list)
    for _ in range(steps):
        task_env.step_at_random(rng)
        for source, value in _batch_entries(sim):
            if getattr(value, "shape", ())[:1] == (task_env.num_envs,) and not _BOOKKEEPING.search(source):
                rows = on_host(value)
                seen[source] += list(rows.copy()) if rows.dtype.kind in "biuf" and rows[0].size <= _LARGEST else []
        if time.monotonic() > deadline:
            break
    alike = {source: np.array(rows) for source, rows in seen.items() if len({row.shape for row in rows}) == 1}
    # What is kept for each env is state, even if so few steps have not changed it.
    return {source: _range(source, values) for source, values in alike.items() if values.size}


def _batch_entries(sim: Any) -> Iterator[tuple[str, Any]]:
    env: Any = getattr(sim, "env", None)
    if isinstance(sim, VectorSim):
        own = (key for key in sim.info if isinstance(key, str) and not key.startswith(("_", "final_")))
        yield from ((f"info[{key!r}]", sim.info[key]) for key in own)
        # No field may read an env that has reset by the time its step returns, and those of Gymnasium only pass on.
        hidden = sim.mode is AutoresetMode.SAME_STEP or isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        env = None if hidden else env.unwrapped
    yield from ((f"env.{name}", value) for name, value in getattr(env, "__dict__", {}).items())


def _entries(source: str, value: Any, depth: int = 0) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping):
        for key, entry in value.items() if depth < _DEEPEST and len(value) <= _MOST_KEYS else ():
            if isinstance(key, str):
                yield from _entries(f"{source}[{key!r}]", entry, depth + 1)
    elif isinstance(value, Enum) and not isinstance(value, int) and not source.startswith("getattr"):
        yield from _entries(f"{source}.value", value.value)
    elif isinstance(value, int | float | np.number | np.bool_ | np.ndarray | list | tuple):
        if (len(value) if isinstance(value, list | tuple) else np.size(value)) > _LARGEST:
            return
        try:
            array = np.array(value)
        except (ValueError, TypeError, RuntimeError):
            return
        if array.dtype.kind in "biuf" and 0 < array.size <= _LARGEST:
            yield source, array


def _set_by_step(env: Any) -> set[str]:
    """The attributes that `step`, or a method that it calls, assigns to."""
    assigned, methods = set(), ["step"]
    for name in methods:
        for kind in type(env).__mro__:
            if inspect.isfunction(method := vars(kind).get(name)):
                code = getattr(inspect.unwrap(method), "__code__", method.__code__)
                assigned |= {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_ATTR"}
                methods += [used for used in code.co_names if used not in methods and not _ASIDE.search(used)]
    return assigned


def _varies(values: np.ndarray) -> bool:
    return not np.array_equal(values, np.broadcast_to(values[0], values.shape), equal_nan=True)


def _range(source: str, values: np.ndarray) -> SourceRange:
    finite = values[np.isfinite(values)].astype(float)
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (None, None)
    return SourceRange(list(values.shape[1:]), low, high, _varies(values), bool(REWARD_LIKE.search(source)))
