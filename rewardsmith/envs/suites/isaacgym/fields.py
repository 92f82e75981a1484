"""Naming and describing the per-env tensors of an Isaac Gym task."""

import re
from collections.abc import Mapping
from typing import Any

from ....errors import InputError
from ....task.settings import Field, Task, identifier, is_reference
from ..scene import RESERVED, claim, rows

_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
# A word in a tensor's name and the size of its last axis, with what these mean by the simulator's conventions.
_CONVENTIONS = (
    (
        "state",
        (*_POSE, "vx", "vy", "vz", "wx", "wy", "wz"),
        "position from the env's origin, quaternion with w last, linear and angular velocity in world axes",
    ),
    ("pose", _POSE, "position and quaternion with w last"),
    ("rot|quat", ("x", "y", "z", "w"), "a quaternion with w last"),
    ("dof_state", ("position", "velocity"), "the position and velocity of each joint"),
)


def sources_of(task: Task) -> dict[str, str]:
    """The expression of each `from` field, for the bridge to work out."""
    own = {name: spec for name, spec in task.fields.items() if spec.source}
    for name, spec in own.items():
        if is_reference(spec.source or "") or spec.initial is not None or spec.max_items is not None:
            wanted = 'On Isaac Gym, `from` is an expression for all envs at once, such as "env.root_states[:, 2]"'
            raise InputError("bad-field", f"The field `{name}` has a function, `initial` or `max_items`. {wanted}.")
    return {name: spec.source or "" for name, spec in own.items()}


def find_fields(task: Task, layout: Mapping[str, Any]) -> dict[str, Field]:
    """The field for each tensor in the bridge's `layout`. The task file's names come first, then public ones."""
    defined = {name for name, spec in task.fields.items() if spec.expr or spec.source}
    taken = {*RESERVED, *defined}
    fields = {}
    for path, tensor in sorted(layout["tensors"].items(), key=lambda entry: entry[0].startswith("_")):
        shape, kind = tuple(tensor["shape"]), tensor["dtype"]
        dtype = "float64" if "float" in kind else "bool" if "bool" in kind else "int64"
        if path.startswith("="):
            spec = task.fields[path[1:]]
            fields[path] = Field(path[1:], spec.about, shape, dtype, spec.unit, tuple(spec.labels), spec.hidden)
        else:
            about, labels = _meaning(path, shape, layout)
            fields[path] = Field(claim(identifier(path), taken), about, shape, dtype, labels=labels)
    return fields


def _meaning(path: str, shape: tuple[int, ...], layout: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    about = f"the task's `{path}`"
    if "dof" in path and shape == (len(layout["dofs"]),):
        return about, tuple(layout["dofs"])
    for word, kind in (("dof", "dofs"), ("root", "actors"), ("body|rb_|contact", "bodies")):
        if len(shape) == 2 and shape[0] == len(layout[kind]) and re.search(word, path):
            about += f" ({rows(layout[kind])})"
    for word, labels, meaning in _CONVENTIONS:
        if shape[-1:] == (len(labels),) and re.search(word, path):
            return f"{about}: {meaning}", labels
    return about, ()
