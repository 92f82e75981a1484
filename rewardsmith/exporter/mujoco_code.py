"""The code that finds a MuJoCo field in `model` and `data` by the name of its joint, body, site, sensor or geom."""

from collections.abc import Mapping

import mujoco
import numpy as np

from ..envs.mujoco_fields import ON_FLOOR, FieldView, MujocoFields, floors_of
from .blueprint import Physics
from .literals import literal


def describe_physics(
    model: mujoco.MjModel, data: mujoco.MjData, renamed: Mapping[str, str], names: list[str]
) -> Physics:
    views = MujocoFields(model, renamed).by_name
    code = {name: _code(model, data, views[name]) for name in names}
    return Physics(
        views={name: text for name, (kind, text) in code.items() if kind == "view"},
        velocities={name: text for name, (kind, text) in code.items() if kind == "velocity"},
        on_floor={name: text for name, (kind, text) in code.items() if kind == ON_FLOOR},
        needs=sorted({need for name in names for need in views[name].needs}),
        floors=[model.geom(geom).name or geom for geom in sorted(floors_of(model))],
        has_flex=bool(model.nflex),
        has_gaps=bool(model.geom_gap.any() or model.pair_gap.any()),
    )


def _code(model: mujoco.MjModel, data: mujoco.MjData, view: FieldView) -> tuple[str, str]:
    source, entry = view.needs[0], _first_entry(model, data, view)

    def key(kind: str, index: int) -> str:
        return literal(getattr(model, kind)(index).name or index)

    if source == ON_FLOOR:
        return ON_FLOOR, f"model.geom({key('geom', entry)}).id"
    if source == "cvel" and len(view.needs) > 1:
        return "velocity", f"linear_velocity(model, data, {key('body', entry // 6)})"
    starts = {"qpos": model.jnt_qposadr, "qvel": model.jnt_dofadr, "sensordata": model.sensor_adr}
    index = starts[source].tolist().index(entry) if source in starts else entry // getattr(data, source).shape[1]
    kind, attribute = {
        "qpos": ("joint", "qpos"),
        "qvel": ("joint", "qvel"),
        "sensordata": ("sensor", "data"),
        "site_xpos": ("site", "xpos"),
        "cvel": ("body", "cvel[:3]"),
    }.get(source, ("body", source))
    value = f"data.{kind}({key(kind, index)}).{attribute}"
    return "view", f"{value}[None]" if view.field.shape else value


def _first_entry(model: mujoco.MjModel, data: mujoco.MjData, view: FieldView) -> int:
    """Where the view starts in the first array that it needs, found by having it read each entry's own index."""
    shapes = {need: (model.ngeom,) if need == ON_FLOOR else getattr(data, need).shape for need in view.needs}
    arrays = {need: np.zeros((1, *shape)) for need, shape in shapes.items()}
    first = arrays[view.needs[0]]
    first += np.arange(first.size).reshape(first.shape)
    return int(view.read(arrays).flat[0])
