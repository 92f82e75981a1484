"""The bundled Meta-World env in one `mujoco.batch`, equal to the real env step for step."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from ..task.settings import Task
from .from_fields import info_key, readers_of
from .loading import Loader
from .mujoco_batch import STAGES, BatchedMujocoBase, checked, new_batch
from .sim import Arrays, Reading, Stepped

_FRAME = 18  # entries of Meta-World's observation that describe one moment
_GRIPPER_SPAN = 0.1  # m between the claws that counts as fully open
_DIAL_RADIUS = 0.05  # m
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
# An array of MjData, and the name of the body, site or geom whose entry is meant.
Part = tuple[str, str]


@dataclass(frozen=True)
class ObjectPose:
    """An observed object is at `offset` from `anchor`, and has the orientation of `turned`, or zeros.

    With a `dial`, it is on the rim of what that joint turns.
    """

    anchor: Part
    turned: Part | None = None
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    dial: str | None = None


def _body(name: str, offset: tuple[float, float, float] = (0.0, 0.0, 0.0)) -> ObjectPose:
    return ObjectPose(("xpos", name), ("xquat", name), offset)


def _geom(name: str) -> ObjectPose:
    return ObjectPose(("geom_xpos", name), ("geom_xmat", name))


def _site(name: str, turned: Part | None = None, offset: tuple[float, float, float] = (0.0, 0.0, 0.0)) -> ObjectPose:
    return ObjectPose(("site_xpos", name), turned, offset)


_STICK = ObjectPose(("xpos", "stick"), ("xmat", "stick"))
# The one or two objects that each of these tasks observes.
_OBSERVED = {
    "assembly disassemble": [_site("RoundNut-8", ("xquat", "RoundNut"))],
    "basketball": [_body("bsktball")],
    "bin-picking hand-insert pick-out-of-hole sweep": [_body("obj")],
    "box-close": [_body("top_link")],
    "button-press button-press-wall": [_body("button", (0.0, -0.193, 0.0))],
    "button-press-topdown button-press-topdown-wall": [_body("button", (0.0, 0.0, 0.193))],
    "coffee-button": [_site("buttonStart", ("xquat", "world"))],
    "coffee-pull coffee-push": [ObjectPose(("xpos", "obj"), ("geom_xmat", "mug"))],
    "dial-turn": [ObjectPose(("xpos", "dial"), ("xquat", "dial"), dial="knob_Joint_1")],
    "door-close door-open": [_geom("handle")],
    "door-lock": [_site("lockStartLock", ("xquat", "door_link"))],
    "door-unlock": [_site("lockStartUnlock", ("xquat", "door_link"))],
    "drawer-close": [ObjectPose(("xpos", "drawer_link"), offset=(0.0, -0.16, 0.05))],
    "drawer-open": [_body("drawer_link", (0.0, -0.16, 0.0))],
    "faucet-close": [_site("handleStartClose", ("xquat", "faucetBase"), (0.0, 0.0, -0.01))],
    "faucet-open": [_site("handleStartOpen", ("xquat", "faucetBase"), (0.0, 0.0, -0.01))],
    "hammer": [_body("hammer"), _body("nail_link")],
    "handle-press handle-press-side": [_site("handleStart")],
    "handle-pull": [_site("handleRight")],
    "handle-pull-side": [_site("handleCenter")],
    "lever-pull": [_site("leverStart", ("geom_xmat", "objGeom"))],
    "peg-insert-side": [_site("pegGrasp", ("site_xmat", "pegGrasp"))],
    "peg-unplug-side": [_site("pegEnd", ("xquat", "plug1"))],
    "pick-place push reach reach-wall shelf-place sweep-into": [ObjectPose(("xpos", "obj"), ("geom_xmat", "objGeom"))],
    "pick-place-wall push-back push-wall": [_geom("objGeom")],
    "plate-slide plate-slide-back plate-slide-back-side plate-slide-side": [_geom("puck")],
    "soccer": [ObjectPose(("xpos", "soccer_ball"), ("xmat", "soccer_ball"))],
    "stick-pull": [_STICK, _site("insertion")],
    "stick-push": [_STICK, _site("insertion", offset=(0.0, 0.09, 0.0))],
    "window-close": [_site("handleCloseStart")],
    "window-open": [_site("handleOpenStart")],
}
OBJECT_POSES = {name: poses for names, poses in _OBSERVED.items() for name in names.split()}


def info_keys(env: Any) -> list[str]:
    """Those of the env's `info` that the batch gives too. An earlier release's env, as a run may keep, has none."""
    return [*getattr(env, "points", ()), *(["gripped"] if getattr(env, "senses_grip", False) else [])]


class MetaWorldSim(BatchedMujocoBase):
    """A `Sim` for the bundled Meta-World env. Only the physics and the observation are batched.

    The one real env makes every start, and computes the expert reward one env at a time. That costs about as much as
    the physics, so it is an `OptionalNativeReward`.
    """

    name = "batch"

    def __init__(self, task: Task, env: gym.Env, num_envs: int) -> None:
        super().__init__(env, num_envs)
        self._real = real = self._env.benchmark
        self.fields = {field.name: field for reader in readers_of(task, Loader(task)) for field in reader.fields}
        self._keys = {name: info_key(task.fields[name].source or "") for name in self.fields}
        self._selected: dict[str, str] = {}
        self.wants_native = True
        self._batch = batch = new_batch(real.model, num_envs)
        self._body_pos = batch.expand("body_pos")
        self._mocap, self._ctrl = batch.bind("mocap_pos")[:, 0], batch.bind("ctrl")
        # All that the expert rewards read of the simulation.
        self._posed = [(getattr(real.data, name), batch.bind(name)) for name in ("qpos", "xpos", "site_xpos")]
        self._objects, self._qpos = OBJECT_POSES[self._env.name], batch.bind("qpos")
        self._views: dict[Part, np.ndarray] = {}
        # An array is kept current only from when it is bound.
        for part in (part for pose in self._objects for part in (pose.anchor, pose.turned) if part):
            self._view(*part)
        for key in info_keys(self._env):
            self._info(key, ())
        self._frames = np.zeros((num_envs, _FRAME))
        self._goals = np.zeros((num_envs, 3))
        self._experts: list[Any] = [None] * num_envs
        # SciPy refuses the all-zero orientation of an env that has never been computed.
        batch.forward(None, STAGES["xpos"])

    def select(self, names: Collection[str]) -> None:
        self._selected = {name: key for name, key in self._keys.items() if name in names}

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        real, rows, infos = self._real, [], []
        for index, rng in zip(ids.tolist(), self._generators(ids, seeds), strict=True):
            self._env.np_random = rng
            first, info = self._env.reset()
            rows.append(first)
            infos.append(info)
            mujoco.mj_getState(real.model, real.data, self._batch.state[index], _STATE)
            self._body_pos[index] = real.model.body_pos
            self._experts[index] = _shallow_copy(real)
        self._batch.warning[ids] = 0
        obs = np.array(rows).reshape(len(ids), 2 * _FRAME + 3)
        self._frames[ids], self._goals[ids] = obs[:, :_FRAME], obs[:, 2 * _FRAME :]
        values = {name: np.array([info[key] for info in infos]) for name, key in self._selected.items()}
        return Reading({"obs": obs}, values)

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        self._require_shape(actions)
        ids = None if live is None or live.all() else np.flatnonzero(live)
        rows, real = slice(None) if ids is None else ids, self._real
        actions = actions.astype(np.float32, copy=False)
        # Move the target that the hand is welded to, and drive both fingers.
        target = self._mocap[rows] + actions[rows, :3].clip(-1, 1) * real.action_scale
        self._mocap[rows] = target.clip(real.mocap_low, real.mocap_high)
        self._ctrl[rows] = actions[rows, 3:] * (1.0, -1.0)
        with checked(self._batch, ids):
            self._batch.step(ids, real.frame_skip, STAGES["xpos"])

        frames = self._current_frames()
        obs = np.concatenate((frames, self._frames, self._goals), axis=1)
        self._frames[rows] = frames[rows]
        obs.clip(real.sawyer_observation_space.low, real.sawyer_observation_space.high, out=obs)

        indices = range(self.num_envs) if ids is None else ids.tolist()
        values: Arrays = {name: self._info(key, indices) for name, key in self._selected.items()}
        reward = np.zeros(self.num_envs)
        if self.wants_native:
            for index in indices:
                reward[index] = self._expert_reward(index, actions[index], obs[index])
        else:
            reward[rows] = np.nan
        return Stepped(Reading({"obs": obs}, values), reward, *np.zeros((2, self.num_envs), bool))

    def _view(self, array: str, name: str) -> np.ndarray:
        """One part's entry in an array of MjData, for all envs."""
        if (array, name) not in self._views:
            kind = array.partition("_")[0] if "_" in array else "body"
            self._views[array, name] = self._batch.bind(array)[:, getattr(self._real.model, kind)(name).id]
        return self._views[array, name]

    def _current_frames(self) -> np.ndarray:
        """The hand, the gripper and each object's pose. The place of a missing second object stays zero."""
        frames = np.zeros_like(self._frames)
        frames[:, :3] = self._view("xpos", "hand")
        span = np.linalg.norm(self._view("xpos", "rightclaw") - self._view("xpos", "leftclaw"), axis=1)
        frames[:, 3] = np.minimum(span / _GRIPPER_SPAN, 1.0)
        for pose, entries in zip(self._objects, (frames[:, 4:11], frames[:, 11:]), strict=False):
            entries[:, :3] = self._view(*pose.anchor) + pose.offset
            if pose.dial:
                angle = self._qpos[:, self._real.model.joint(pose.dial).qposadr[0]]
                entries[:, :2] += _DIAL_RADIUS * np.stack([np.sin(angle), -np.cos(angle)], axis=1)
            if pose.turned:
                # The benchmark gives a quaternion as it is, wxyz, but a matrix as SciPy does: xyzw, with SciPy's sign.
                rotation = self._view(*pose.turned)
                entries[:, 3:] = rotation if pose.turned[0] == "xquat" else _scipy_quaternions(rotation)
        return frames

    def _info(self, key: str, indices: Sequence[int]) -> np.ndarray:
        """An entry of `info` for every env, worked out at least for `indices`."""
        if key != "gripped":
            kind, names = self._env.points[key]
            return np.sum([self._view(f"{kind}_xpos", name) for name in names], axis=0) / len(names)
        # A batch does not show its contacts, so they are found again.
        real, gripped = self._real, np.zeros(self.num_envs, bool)
        for index in indices:
            real.model.body_pos[:] = self._body_pos[index]
            mujoco.mj_setState(real.model, real.data, self._batch.state[index], _STATE)
            mujoco.mj_forward(real.model, real.data)
            gripped[index] = real.touching_main_object
        return gripped

    def _expert_reward(self, index: int, action: np.ndarray, obs: np.ndarray) -> float:
        for target, rows in self._posed:
            target[:] = rows[index]
        return self._experts[index].compute_reward(action, obs)[0]


def _scipy_quaternions(matrices: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation  # It is slow to import, and few tasks need it.

    return Rotation.from_matrix(matrices.reshape(-1, 3, 3).copy()).as_quat()


def _shallow_copy(env: Any) -> Any:
    """The env with what it noted at this reset, sharing its model and data. `copy.copy` would load them again."""
    copied = object.__new__(type(env))
    vars(copied).update(vars(env))
    return copied
