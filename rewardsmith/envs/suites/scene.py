"""Fields of a suite's env: those found in its scene, and those that the task reads `from` it."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ...errors import InputError
from ...task.settings import Field, FieldSpec, identifier, is_reference
from ..loading import Loader, blame
from ..task_env import ALWAYS, SUCCESS

XYZ, WXYZ = ("x", "y", "z"), ("w", "x", "y", "z")
RESERVED = frozenset({"obs", SUCCESS.name, *(field.name for field in ALWAYS)})
Read = Callable[[], torch.Tensor]


class Gauge(NamedTuple):
    """A field, and how to read it for all envs. Its shape and type are taken from the first reading."""

    field: Field
    read: Read


def gauge(name: str, about: str, read: Read, unit: str = "", labels: Sequence[str] = ()) -> Gauge:
    return Gauge(Field(identifier(name), about, unit=unit, labels=tuple(labels)), read)


def claim(name: str, taken: set[str]) -> str:
    """A name for something of the task's own that is not `taken`. From then on it is."""
    while name in taken:
        name = f"task_{name}"
    taken.add(name)
    return name


def rows(names: Sequence[str]) -> str:
    """What each entry of a field's second axis is, for its description."""
    return f"axis 1 is {', '.join(f'{at} {name}' for at, name in enumerate(names))}"


def pose(name: str, what: str, pos: Read, quat: Read) -> list[Gauge]:
    """For one rigid body, or for several. `pos` starts from the env's origin, and `quat` is w, x, y, z."""
    return [
        gauge(f"{name}_pos", f"position from the env's origin, in world axes (z is up), of {what}", pos, "m", XYZ),
        gauge(f"{name}_quat", f"orientation in the world, as a quaternion with w first, of {what}", quat, "", WXYZ),
    ]


def motion(name: str, what: str, linvel: Read, angvel: Read) -> list[Gauge]:
    return [
        gauge(f"{name}_linvel", f"linear velocity, in world axes, of {what}", linvel, "m/s", XYZ),
        gauge(f"{name}_angvel", f"angular velocity, in world axes, of {what}", angvel, "rad/s", XYZ),
    ]


def joints(name: str, names: Sequence[str], pos: Read, vel: Read) -> list[Gauge]:
    return [
        gauge(f"{name}_joint_pos", f"position of each joint of {name}", pos, "rad, or m if it slides", names),
        gauge(f"{name}_joint_vel", f"velocity of each joint of {name}", vel, "rad/s, or m/s if it slides", names),
    ]


def own_gauge(name: str, spec: FieldSpec, loader: Loader, scope: Callable[[], Mapping[str, Any]]) -> Gauge:
    """A `from` field. It reads the names in `scope`, and gives a row for each env."""
    given = " and ".join(f"`{key}`" for key in scope())
    batched = f'On this simulator, `from` reads {given} and gives a tensor with a row for each env, as "env.goal" does.'
    if spec.initial is not None or spec.max_items is not None:
        raise InputError("bad-field", f"The field `{name}` cannot have `initial` or `max_items`. {batched}")
    function = _function(spec.source or "", loader)

    def read() -> torch.Tensor:
        inputs = scope()
        try:
            value = function(inputs)
            # Isaac Lab wraps its arrays.
            tensor = torch.as_tensor(getattr(value, "torch", value))
        except Exception as error:
            raise blame("bad-field", f"The field `{name}`", error, batched) from None
        if tensor.shape[:1] != (count := inputs["env"].num_envs,):
            raise InputError(
                "bad-field", f"The field `{name}` has shape {(*tensor.shape,)} for {count} envs. {batched}"
            )
        return tensor

    return Gauge(Field(name, spec.about, unit=spec.unit, labels=tuple(spec.labels), hidden=spec.hidden), read)


def measured(found: Gauge) -> Field:
    value = found.read()
    dtype = "float64" if value.is_floating_point() else "bool" if value.dtype == torch.bool else "int64"
    return replace(found.field, shape=tuple(value.shape[1:]), dtype=dtype)


def _function(source: str, loader: Loader) -> Callable[[Mapping[str, Any]], Any]:
    if not is_reference(source):
        code = compile(f"({source}\n)", "<field>", "eval")
        return lambda inputs: eval(code, {"np": np, "math": math, "torch": torch, **inputs})
    function = loader.function(source)[0]
    wanted = inspect.signature(function).parameters
    return lambda inputs: function(**{key: value for key, value in inputs.items() if key in wanted})
