"""Rebuilding dataclasses from JSON that we wrote ourselves.

Files that people write are validated by pydantic. This is for workers and exports, which run without it.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_hints = functools.cache(typing.get_type_hints)


def from_json(kind: type[T], data: Any) -> T:
    """The inverse of `dataclasses.asdict` and a trip through JSON. A missing field takes its default."""
    return typing.cast(T, _build(kind, data))


def _build(kind: Any, data: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if data is None:
        return None
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _build(_hints(kind).get(name), value) for name, value in data.items()})
    if origin in (types.UnionType, typing.Union) and inner[1:] == (types.NoneType,):
        return _build(inner[0], data)
    if origin in (list, Sequence):
        return [_build(inner[0], item) for item in data]
    if origin is tuple:
        return tuple(_build(inner[0], item) for item in data) if inner[1:] == (...,) else tuple(data)
    if origin in (dict, Mapping):
        return {key: _build(inner[1], value) for key, value in data.items()}
    return Path(data) if kind is Path else data
