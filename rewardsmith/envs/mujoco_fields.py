"""The named state of any MuJoCo model: what each field means, and reading it from running envs."""

import itertools
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import mujoco
import numpy as np

from ..errors import InputError
from ..task.field import Field, identifier
from .sim import Arrays

# Not an array of MjData: one flag per geom, worked out from the contacts.
ON_FLOOR = "on_floor"

_XYZ = ("x", "y", "z")
_WXYZ = ("w", "x", "y", "z")
_SENSORS = {
    "touch": ("normal contact force", "N"),
    "accelerometer": ("acceleration with gravity, in its site's frame", "m/s^2"),
    "velocimeter": ("velocity in its site's frame", "m/s"),
    "gyro": ("angular velocity in its site's frame", "rad/s"),
    "force": ("force in its site's frame", "N"),
    "torque": ("torque in its site's frame", "N m"),
    "rangefinder": ("distance along a ray, -1 for no hit", "m"),
}
BAD_STATE = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)
_ARENA_FULL = threading.Event()


@dataclass(frozen=True)
class FieldView:
    """`read` gives `field` from the MjData arrays named in `needs`, stacked over envs, in NumPy or in torch."""

    field: Field
    needs: tuple[str, ...]
    read: Callable[[Mapping[str, Any]], Any]


class MujocoFields:
    """The fields of one model, and how to compute the selected ones. Those in `renamed` go by another name."""

    def __init__(self, model: mujoco.MjModel, renamed: Mapping[str, str] | None = None) -> None:
        self.by_name = {}
        for usual, view in _all_views(model).items():
            name = (renamed or {}).get(usual, usual)
            self.by_name[name] = replace(view, field=replace(view.field, name=name))
        self.fields = {name: view.field for name, view in self.by_name.items()}
        self.select(())

    def select(self, names: Collection[str]) -> None:
        """Compute only these fields. Names that are not ours are ignored."""
        self._selected = [(name, view) for name, view in self.by_name.items() if name in names]
        self.needs = frozenset(need for _, view in self._selected for need in view.needs)

    def compute(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        return {name: view.read(arrays).copy() for name, view in self._selected}

    def views(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """The selected fields with no copy: most change when `arrays` do."""
        return {name: view.read(arrays) for name, view in self._selected}


def _all_views(model: mujoco.MjModel) -> dict[str, FieldView]:
    """Every field of `model`. An object whose field names are taken gets a number: `arm_2_pos`."""
    views: dict[str, FieldView] = {}
    for stem, group in _objects(model):
        for numbered in itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2))):
            names = [identifier(f"{numbered}_{view.field.name}") for view in group]
            if views.keys().isdisjoint(names):
                break
        for name, view in zip(names, group, strict=True):
            views[name] = replace(view, field=replace(view.field, name=name))
    return views


def _objects(model: mujoco.MjModel) -> Iterator[tuple[str, list[FieldView]]]:
    """Each object's name with its views, whose fields are so far named by their suffix alone."""
    rest = mujoco.MjData(model)
    mujoco.mj_kinematics(model, rest)
    for joint, name in _named(model.joint, range(model.njnt)):
        yield name, _joint(model, joint, rest.xaxis[joint])
    for body, name in _named(model.body, range(1, model.nbody)):
        yield name, _body(model, body, "the body")
    for body in range(1, model.nbody):
        if not model.body(body).name and model.body_jntnum[body]:
            name = model.joint(int(model.body_jntadr[body])).name
            if name:
                yield name, _body(model, body, f"the body that joint {name} moves")
    for site, name in _named(model.site, range(model.nsite)):
        yield (
            name,
            [_indexed(Field("site_pos", "position of the site", (3,), unit="m", labels=_XYZ), "site_xpos", site)],
        )
    for sensor, name in _named(model.sensor, range(model.nsensor)):
        yield name, [_sensor(model, sensor)]
    for geom, name in _named(model.geom, _geoms_that_can_land(model)):
        yield name, [_indexed(Field("on_floor", "the geom touches the floor", dtype="bool"), ON_FLOOR, geom)]


def _named(view: Callable[[int], Any], ids: Sequence[int]) -> list[tuple[int, str]]:
    return [(index, view(index).name) for index in ids if view(index).name]


def _indexed(field: Field, source: str, where: int | slice | tuple[int, slice]) -> FieldView:
    index = (slice(None), *where) if isinstance(where, tuple) else (slice(None), where)
    return FieldView(field, (source,), lambda arrays: arrays[source][index])


def _sliced(field: Field, source: str, start: int) -> FieldView:
    """As many entries of `source` as `field` holds, from `start` on."""
    return _indexed(field, source, slice(int(start), int(start) + field.shape[0]) if field.shape else int(start))


def _joint(model: mujoco.MjModel, joint: int, axis: np.ndarray) -> list[FieldView]:
    position, velocity = _joint_fields(model, joint, axis)
    return [_sliced(position, "qpos", model.jnt_qposadr[joint]), _sliced(velocity, "qvel", model.jnt_dofadr[joint])]


def _joint_fields(model: mujoco.MjModel, joint: int, axis: np.ndarray) -> tuple[Field, Field]:
    kind = mujoco.mjtJoint(int(model.jnt_type[joint]))
    if kind == mujoco.mjtJoint.mjJNT_FREE:
        pose, twist = (*_XYZ, "qw", "qx", "qy", "qz"), ("vx", "vy", "vz", "wx", "wy", "wz")
        frames = "free joint: world-frame velocity, then angular velocity in the body's own frame"
        return (
            Field("qpos", "free joint: position in m, then orientation quaternion", (7,), labels=pose),
            Field("qvel", frames, (6,), unit="m/s, rad/s", labels=twist),
        )
    if kind == mujoco.mjtJoint.mjJNT_BALL:
        return (
            Field("qpos", "ball joint: quaternion from its rest pose, not world-frame", (4,), labels=_WXYZ),
            Field("qvel", "ball joint: angular velocity in the body's own frame", (3,), unit="rad/s", labels=_XYZ),
        )
    low, high = model.jnt_range[joint]
    limits = f"range {low:.3g} to {high:.3g}" if model.jnt_limited[joint] else "no limits"
    where = f"{_direction(axis)} (in the rest pose)"
    if kind == mujoco.mjtJoint.mjJNT_SLIDE:
        return (
            Field("qpos", f"slide position along {where}, {limits}", unit="m"),
            Field("qvel", "slide velocity", unit="m/s"),
        )
    return (
        Field("qpos", f"hinge angle, right-handed about {where}, not wrapped, {limits}", unit="rad"),
        Field("qvel", "hinge angular velocity", unit="rad/s"),
    )


def _direction(axis: np.ndarray) -> str:
    main = int(np.abs(axis).argmax())
    if abs(axis[main]) > 0.9999:
        return ("+" if axis[main] > 0 else "-") + _XYZ[main]
    return "(" + ", ".join(f"{value + 0.0:g}" for value in axis.round(2)) + ")"


def _body(model: mujoco.MjModel, body: int, what: str) -> list[FieldView]:
    position = Field("pos", f"position of the origin of {what}", (3,), unit="m", labels=_XYZ)
    orientation = Field("quat", f"orientation of {what}", (4,), labels=_WXYZ)
    linear = Field("linvel", f"velocity of the origin of {what}", (3,), unit="m/s", labels=_XYZ)
    angular = Field("angvel", f"angular velocity of {what}", (3,), unit="rad/s", labels=_XYZ)
    return [
        _indexed(position, "xpos", body),
        _indexed(orientation, "xquat", body),
        FieldView(
            linear, ("cvel", "xpos", "subtree_com"), partial(_origin_velocity, body, int(model.body_rootid[body]))
        ),
        _indexed(angular, "cvel", (body, slice(0, 3))),
    ]


def _origin_velocity(body: int, root: int, arrays: Mapping[str, Any]) -> Any:
    """v + w x r, since MuJoCo's `cvel` is (w, v) at the centre of mass of the body's whole tree."""
    cvel = arrays["cvel"][:, body]
    wx, wy, wz = cvel[:, :3].T
    x, y, z = (arrays["xpos"][:, body] - arrays["subtree_com"][:, root]).T
    velocity = 1.0 * cvel[:, 3:]  # A copy, in either library.
    # Written out because np.cross takes several times as long on small batches.
    velocity[:, 0] += wy * z - wz * y
    velocity[:, 1] += wz * x - wx * z
    velocity[:, 2] += wx * y - wy * x
    return velocity


def _sensor(model: mujoco.MjModel, sensor: int) -> FieldView:
    kind = mujoco.mjtSensor(int(model.sensor_type[sensor])).name.removeprefix("mjSENS_").lower()
    meaning, unit = _SENSORS.get(kind, ("", ""))
    about = f"{kind} sensor" + (f": {meaning}" if meaning else "")
    if kind.startswith("frame") and model.sensor_refid[sensor] >= 0:
        about += ", relative to its reference frame"
    size = int(model.sensor_dim[sensor])
    is_vector = size == 3 and (kind.startswith(("frame", "subtree")) or (kind in _SENSORS and kind != "rangefinder"))
    labels = _XYZ if is_vector else _WXYZ if kind.endswith("quat") else ()
    field = Field("sensor", about, () if size == 1 else (size,), unit=unit, labels=labels)
    return _sliced(field, "sensordata", model.sensor_adr[sensor])


def floors_of(model: mujoco.MjModel) -> frozenset[int]:
    """Every plane, and every geom fixed to the world with `floor` or `ground` in its name."""
    planes = np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)).tolist()
    fixed = np.flatnonzero(model.body_weldid[model.geom_bodyid] == 0).tolist()
    named = {geom: name.lower().replace("background", "") for geom, name in _named(model.geom, fixed)}
    return frozenset(planes + [geom for geom, name in named.items() if "floor" in name or "ground" in name])


def _geoms_that_can_land(model: mujoco.MjModel) -> list[int]:
    """Moving geoms that collide with a floor. A flag for any other would be false for ever, and mislead."""
    floors = sorted(floors_of(model))
    kind, affinity = model.geom_contype, model.geom_conaffinity
    collides = ((kind[:, None] & affinity[floors]) | (affinity[:, None] & kind[floors])).any(axis=1)
    collides[model.pair_geom1[np.isin(model.pair_geom2, floors)]] = True
    collides[model.pair_geom2[np.isin(model.pair_geom1, floors)]] = True
    return np.flatnonzero(collides & (model.body_weldid[model.geom_bodyid] != 0)).tolist()


class Scratch:
    """Spare MjData in which to work out current values: an env's own derived values lag behind its state."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.data = mujoco.MjData(model)
        self._floors = floors_of(model)
        self._has_flex = bool(model.nflex)
        self._has_gaps = bool(model.geom_gap.any() or model.pair_gap.any())
        self._spec = mujoco.mjtState.mjSTATE_INTEGRATION
        self._state = np.empty(mujoco.mj_stateSize(model, self._spec))

    def copy_state(self, model: mujoco.MjModel, source: mujoco.MjData) -> None:
        mujoco.mj_getState(model, source, self._state, self._spec)
        mujoco.mj_setState(model, self.data, self._state, self._spec)

    def refresh(self, model: mujoco.MjModel, needs: Collection[str]) -> None:
        """Run just the parts of `mj_forward` that `needs` depend on."""
        data = self.data
        if "sensordata" in needs or self._has_flex:
            mujoco.mj_forward(model, data)
            return
        mujoco.mj_kinematics(model, data)
        if "cvel" in needs:
            mujoco.mj_comPos(model, data)
            mujoco.mj_comVel(model, data)
        if ON_FLOOR in needs:
            mujoco.mj_collision(model, data)

    def mark_on_floor(self, flags: np.ndarray, row: int) -> None:
        """Set `flags[row, geom]` for each geom that touches a floor."""
        if not self.data.ncon:
            return
        pairs = self.data.contact.geom
        if self._has_gaps:  # A contact in the gap is listed, but pushes on nothing.
            pairs = pairs[self.data.contact.exclude != 1]
        for first, second in pairs.tolist():  # A flex takes part as geom -1.
            if first in self._floors and second >= 0:
                flags[row, second] = True
            elif second in self._floors and first >= 0:
                flags[row, first] = True


class MujocoReader:
    """Reads the named fields of envs that each have their own model and data, without disturbing them."""

    def __init__(
        self,
        envs: Sequence[tuple[mujoco.MjModel, mujoco.MjData]],
        renamed: Mapping[str, str] | None = None,
        watched: bool = True,
    ) -> None:
        self._envs, self._watched = list(envs), watched
        models = [model for model, _ in self._envs]
        _require_alike(models)
        self._model_fields = MujocoFields(models[0], renamed)
        self.fields = self._model_fields.fields
        self._scratches = _share_scratches(models)
        self._warnings = [data.warning.number[BAD_STATE] for _, data in self._envs]
        self.select(())

    def select(self, names: Collection[str]) -> None:
        """Read only these of `fields` from now on. Other names are ignored."""
        self._model_fields.select(names)
        data = self._envs[0][1]
        self._shapes = {need: getattr(data, need).shape for need in self._model_fields.needs - {ON_FLOOR}}
        self._derived = not self._model_fields.needs <= {"qpos", "qvel"}

    def follow(self, index: int, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        """Read this model and data from now on. Some envs build them anew at each reset."""
        if model is not (earlier := self._envs[index][0]):
            _require_alike([earlier, model])
            self._scratches[index] = Scratch(model)
        if data is not self._envs[index][1]:
            self._warnings[index] = data.warning.number[BAD_STATE]
        self._envs[index] = model, data

    def read(self, ids: np.ndarray) -> Arrays:
        """The selected fields, with one row for each of `ids`."""
        needs = self._model_fields.needs
        if not needs:
            return {}
        copied = {need: np.empty((len(ids), *shape)) for need, shape in self._shapes.items()}
        on_floor = np.zeros((len(ids), self._envs[0][0].ngeom), dtype=bool)
        for row, index in enumerate(ids):
            model, data = self._envs[index]
            if self._derived:
                scratch = self._scratches[index]
                scratch.copy_state(model, data)
                scratch.refresh(model, needs)
                if ON_FLOOR in needs:
                    scratch.mark_on_floor(on_floor, row)
                data = scratch.data
            for need, rows in copied.items():
                rows[row] = getattr(data, need)
        return self._model_fields.compute({**copied, ON_FLOOR: on_floor})

    def diverged(self, ids: np.ndarray) -> bool:
        """Whether any of `ids` blew up since its reset. MuJoCo then restarts the simulation, and only warns."""
        return self._watched and any(any(self._warnings[index].tolist()) for index in ids)


def silence_warnings() -> None:
    """Keep MuJoCo's warnings off the console and out of MUJOCO_LOG.TXT, in this whole process. They still count."""
    mujoco.set_mju_user_warning(lambda message: _ARENA_FULL.set() if "arena memory" in message else None)


def dropped_contacts() -> bool:
    """Whether a simulation has run out of room for its contacts since this was last asked. MuJoCo steps on without."""
    dropped = _ARENA_FULL.is_set()
    _ARENA_FULL.clear()
    return dropped


def are_alike(models: Sequence[mujoco.MjModel]) -> bool:
    return all(_layout(model) == _layout(models[0]) for model in models)


def _require_alike(models: Sequence[mujoco.MjModel]) -> None:
    if not are_alike(models):
        raise InputError(
            "env-error",
            "Copies of the env have MuJoCo models with different bodies, joints or geoms, so their state has "
            "no common names. Build the same parts in each; masses, sizes and positions may vary.",
        )


def _layout(model: mujoco.MjModel) -> tuple[Any, ...]:
    return model.names, model.nq, model.nv, model.nbody, model.ngeom, model.nsite, model.nsensordata


def _share_scratches(models: Sequence[mujoco.MjModel]) -> list[Scratch]:
    """A scratch for each model. Models of equal sizes share one, since an MjData reserves megabytes."""
    sizes = [name for name in dir(models[0]) if name.startswith("n") and isinstance(getattr(models[0], name), int)]
    keys = [tuple(getattr(model, name) for name in sizes) for model in models]
    scratches = {key: Scratch(model) for key, model in dict(zip(keys, models, strict=True)).items()}
    return [scratches[key] for key in keys]
