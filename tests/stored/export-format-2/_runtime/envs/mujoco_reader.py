"""Reading the current fields of running MuJoCo envs, and noticing when a simulation goes wrong.

Exports carry a copy of this file.
"""

import threading
from collections.abc import Collection, Sequence
from typing import Any

import mujoco
import numpy as np

from ..core.errors import InputError
from .mujoco_fields import ON_FLOOR, Arrays, MujocoFields, floors_of

BAD_STATE = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)
_ARENA_FULL = threading.Event()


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

    def __init__(self, envs: Sequence[tuple[mujoco.MjModel, mujoco.MjData]]) -> None:
        self._envs = list(envs)
        models = [model for model, _ in self._envs]
        _require_alike(models)
        self._maths = MujocoFields(models[0])
        self.fields = self._maths.fields
        self._scratches = _share_scratches(models)
        self._warnings = [data.warning.number[BAD_STATE] for _, data in self._envs]
        self.select(())

    def select(self, names: Collection[str]) -> None:
        """Read only these of `fields` from now on. Other names are ignored."""
        self._maths.select(names)
        data = self._envs[0][1]
        self._shapes = {need: getattr(data, need).shape for need in self._maths.needs - {ON_FLOOR}}
        self._derived = not self._maths.needs <= {"qpos", "qvel"}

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
        needs = self._maths.needs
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
        return self._maths.compute({**copied, ON_FLOOR: on_floor})

    def diverged(self, ids: np.ndarray) -> bool:
        """Whether any of `ids` blew up since its reset. MuJoCo then restarts the simulation, and only warns."""
        return any(any(self._warnings[index].tolist()) for index in ids)


def silence_warnings() -> None:
    """Keep MuJoCo's warnings off the console and out of MUJOCO_LOG.TXT, in this whole process. They still count."""
    mujoco.set_mju_user_warning(lambda message: _ARENA_FULL.set() if "arena memory" in message else None)


def dropped_contacts() -> bool:
    """Whether a simulation has run out of room for its contacts since this was last asked. MuJoCo steps on without."""
    dropped = _ARENA_FULL.is_set()
    _ARENA_FULL.clear()
    return dropped


def _require_alike(models: Sequence[mujoco.MjModel]) -> None:
    if any(_layout(model) != _layout(models[0]) for model in models):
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
