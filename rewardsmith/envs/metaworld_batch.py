"""The bundled Meta-World tasks on `mujoco.batch`, equal to the real env step for step.

Only the physics and the observation are batched. One real env makes every start and computes the expert reward.
"""

import copy
import importlib
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.utils.seeding import np_random

from ..errors import InputError
from ..task.settings import Field
from .mujoco_fields import BAD_STATE, silence_warnings
from .sim import Reading, Stepped

Kind = Literal["body", "site", "geom"]
_POSITION_ARRAYS: dict[Kind, str] = {"body": "xpos", "site": "site_xpos", "geom": "geom_xpos"}
_GRIPPER_SPAN = 0.1  # m between the claws that counts as fully open
_ENV_FILE = Path(__file__).parent / "tasks" / "sawyer.py"
_FRAME = 18  # entries of the observation that describe one moment
_POSITIONS = int(mujoco.mjtStage.mjSTAGE_POS)


@dataclass(frozen=True)
class Watched:
    """The object is at `offset` from the part `name`. Its orientation is that of the part `turned`, or all zeros."""

    kind: Kind
    name: str
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    turned: tuple[Kind, str] | None = None


WATCHED = {
    "button-press": Watched("body", "button", (0.0, -0.193, 0.0), ("body", "button")),
    "door-close": Watched("geom", "handle", turned=("geom", "handle")),
    "door-unlock": Watched("site", "lockStartUnlock", turned=("body", "door_link")),
    "drawer-close": Watched("body", "drawer_link", (0.0, -0.16, 0.05)),
    "drawer-open": Watched("body", "drawer_link", (0.0, -0.16, 0.0), ("body", "drawer_link")),
    "handle-press": Watched("site", "handleStart"),
    "handle-press-side": Watched("site", "handleStart"),
    "sweep-into": Watched("body", "obj", turned=("geom", "objGeom")),
    "window-close": Watched("site", "handleCloseStart"),
    "window-open": Watched("site", "handleOpenStart"),
}


def frame_writer(watched: Watched, model: mujoco.MjModel, batch: Any) -> Callable[[np.ndarray], None]:
    """A function that writes the hand, gripper, object position and orientation into the first 11 columns."""
    hand, left, right = (batch.bind("xpos")[:, model.body(name).id] for name in ("hand", "leftclaw", "rightclaw"))
    anchor = batch.bind(_POSITION_ARRAYS[watched.kind])[:, getattr(model, watched.kind)(watched.name).id]
    offset = np.array(watched.offset)
    orientation = _orientation(watched, model, batch)

    def write(frames: np.ndarray) -> None:
        frames[:, :3] = hand
        frames[:, 3] = np.minimum(np.linalg.norm(right - left, axis=1) / _GRIPPER_SPAN, 1.0)
        frames[:, 4:7] = anchor + offset
        frames[:, 7:11] = orientation()

    return write


def _orientation(watched: Watched, model: mujoco.MjModel, batch: Any) -> Callable[[], np.ndarray | float]:
    """The benchmark gives a body's quaternion as wxyz, but a geom's as SciPy does: xyzw, with SciPy's sign."""
    if watched.turned is None:
        return lambda: 0.0
    kind, name = watched.turned
    if kind == "body":
        quats = batch.bind("xquat")[:, model.body(name).id]
        return lambda: quats
    from scipy.spatial.transform import Rotation  # type: ignore[import-untyped,unused-ignore]

    matrices = batch.bind("geom_xmat")[:, model.geom(name).id]
    return lambda: Rotation.from_matrix(matrices.reshape(-1, 3, 3).copy()).as_quat()


def is_sawyer(env: Any) -> bool:
    """Whether `env` is the bundled one. A task's files are loaded afresh, so only their text tells an edited copy."""
    file = getattr(sys.modules.get(type(env).__module__), "__file__", None)
    return type(env).__name__ == "Sawyer" and file is not None and Path(file).read_bytes() == _ENV_FILE.read_bytes()


class MetaWorldSim:
    """A `Sim` for an env that `is_sawyer`, which it keeps and closes.

    The expert reward is computed one env at a time and costs about as much as the physics.
    While `wants_native` is false it is skipped, and given as NaN.
    """

    name = "batch"

    def __init__(self, env: gym.Env, num_envs: int, time_limit: int | None) -> None:
        module = importlib.import_module("mujoco.batch")  # Older releases of MuJoCo lack it.
        silence_warnings()
        inner: Any = env.unwrapped
        real = inner.benchmark
        self._env, self._real = inner, real
        self.num_envs = num_envs
        self.observation_space: gym.Space = env.observation_space
        self.action_space: gym.Space = env.action_space
        self.dt = float(self._env.dt)
        self.time_limit = time_limit
        self.fields: dict[str, Field] = {}
        self.wants_native = True

        self._batch = batch = module.Batch(real.model, num_envs, nthread=1)
        self._failure = module.SimulationError
        self._body_pos = batch.expand("body_pos")
        self._mocap, self._ctrl = batch.bind("mocap_pos")[:, 0], batch.bind("ctrl")
        # All that the expert rewards read of the simulation.
        self._posed = [(getattr(real.data, name), batch.bind(name)) for name in ("xpos", "site_xpos")]
        self._write_frames = frame_writer(WATCHED[self._env.name], real.model, batch)
        self._frames = np.zeros((num_envs, _FRAME))
        self._goals = np.zeros((num_envs, 3))
        self._experts: list[Any] = [None] * num_envs
        # A factory may have seeded its env already.
        self._rngs = [copy.deepcopy(self._env._np_random) or np_random()[0] for _ in range(num_envs)]
        # SciPy refuses the all-zero orientation of an env that has never been computed.
        batch.forward(None, _POSITIONS)

    def select(self, names: Collection[str]) -> None:
        """Every field of these tasks is an expression over the observation."""

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        real, rows = self._real, []
        for at, index in enumerate(ids.tolist()):
            if seeds is not None:
                self._rngs[index] = np_random(int(seeds[at]))[0]
            self._env.np_random = self._rngs[index]
            rows.append(self._env.reset()[0])
            mujoco.mj_getState(real.model, real.data, self._batch.state[index], mujoco.mjtState.mjSTATE_INTEGRATION)
            self._body_pos[index] = real.model.body_pos
            self._experts[index] = _twin(real)
        self._batch.warning[ids] = 0
        obs = np.array(rows).reshape(len(ids), 2 * _FRAME + 3)
        self._frames[ids], self._goals[ids] = obs[:, :_FRAME], obs[:, 2 * _FRAME :]
        return Reading({"obs": obs}, {})

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        if actions.shape != (self.num_envs, 4):
            raise ValueError(f"Got actions of shape {actions.shape}, not {(self.num_envs, 4)}.")
        ids = None if live is None or live.all() else np.flatnonzero(live)
        rows = slice(None) if ids is None else ids
        actions = actions.astype(np.float32, copy=False)
        self._advance(actions[rows], ids, rows)

        frames = np.zeros_like(self._frames)
        self._write_frames(frames)
        obs = np.concatenate((frames, self._frames, self._goals), axis=1)
        self._frames[rows] = frames[rows]
        space = self._real.sawyer_observation_space
        obs.clip(space.low, space.high, out=obs)

        reward = np.zeros(self.num_envs)
        if self.wants_native:
            for index in range(self.num_envs) if ids is None else ids.tolist():
                reward[index] = self._expert_reward(index, actions[index], obs[index])
        else:
            reward[rows] = np.nan
        return Stepped(Reading({"obs": obs}, {}), reward, *np.zeros((2, self.num_envs), bool))

    def close(self) -> None:
        self._env.close()

    def _advance(self, actions: np.ndarray, ids: np.ndarray | None, rows: np.ndarray | slice) -> None:
        """Move the target that the hand is welded to, drive both fingers, and run the physics."""
        real = self._real
        target = self._mocap[rows] + actions[:, :3].clip(-1, 1) * real.action_scale
        self._mocap[rows] = target.clip(real.mocap_low, real.mocap_high)
        self._ctrl[rows] = actions[:, 3:] * (1.0, -1.0)
        try:
            self._batch.step(ids, real.frame_skip, _POSITIONS)
        except self._failure as error:
            raise InputError("diverged", f"The simulation diverged: {error}.") from None
        if self._batch.warning[rows, BAD_STATE, 1].any():
            raise InputError("diverged", "The simulation diverged: a value in it is huge or not a number.")

    def _expert_reward(self, index: int, action: np.ndarray, obs: np.ndarray) -> float:
        for target, rows in self._posed:
            target[:] = rows[index]
        return self._experts[index].compute_reward(action, obs)[0]


def _twin(real: Any) -> Any:
    """The env with what it noted at this reset, sharing its model and data. `copy.copy` would load them again."""
    twin = object.__new__(type(real))
    vars(twin).update(vars(real))
    return twin
