"""Seeds for each purpose, and the random generators that an env may draw from besides its own."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from .userfiles import is_library
from .wrappers import layers

_KINDS = (np.random.Generator, np.random.RandomState, random.Random)


def derive_seeds(count: int, *purpose: int | str) -> list[int]:
    """`count` consecutive seeds below 2**31, the same for the same purpose."""
    first = int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:4]) % (2**31 - count)
    return list(range(first, first + count))


def seed_globals(seed: int) -> None:
    """For envs that draw from the global generators."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def module_generators(env: gym.Env) -> list[Any]:
    """Those that the env's modules and classes hold, and that all its copies in a process therefore share."""
    kinds = [kind for layer in layers(env) for kind in type(layer).__mro__]
    modules = [m for m in list(sys.modules.values()) if (file := _file_of(m)) and not is_library(file)]
    modules += [sys.modules[kind.__module__] for kind in kinds if kind.__module__ in sys.modules]
    return _held_by([*modules, *kinds], depth=0)


def reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)


def global_generators() -> list[Any]:
    """Those of Python, of NumPy and, if it is loaded, of torch."""
    torch = sys.modules.get("torch")
    return [random, np.random, *([torch.default_generator, *torch.cuda.default_generators] if torch else [])]


def own_generators(env: gym.Env) -> list[Any]:
    """Those that the env and its wrappers hold, directly or through an attribute."""
    return _held_by(list(layers(env)), depth=1)


def generators_of(env: gym.Env) -> list[Any]:
    """All those that `env` can be seen to reach."""
    return [*global_generators(), *module_generators(env), *own_generators(env)]


@contextmanager
def rewound(generators: list[Any]) -> Iterator[None]:
    """Afterwards, they are as if nothing had been drawn."""
    states = list(map(_state, generators))
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            else:
                (getattr(generator, "setstate", None) or generator.set_state)(state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (getattr(generator, "getstate", None) or generator.get_state)()


def _file_of(module: Any) -> str | None:
    # Not by getattr, which makes a lazy module import things.
    return vars(module).get("__file__") if type(module) is ModuleType else None


def _held_by(holders: list[Any], depth: int) -> list[Any]:
    values = [value for holder in holders for value in list(getattr(holder, "__dict__", {}).values())]
    found = [value for value in values if issubclass(type(value), _KINDS) and type(value) is not random.SystemRandom]
    return list({id(each): each for each in found + (_held_by(values, depth - 1) if depth else [])}.values())
