"""The rules of Gymnasium's Hopper, Walker2d, HalfCheetah and Ant (v5), for a whole batch at once.

Sums keep Gymnasium's order of operations, so that results agree to the last bit.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import mujoco
import numpy as np

_ASSETS = Path(gym.__file__).parent / "envs" / "mujoco" / "assets"
_OPTIONS = (
    "frame_skip",
    "init_qpos",
    "init_qvel",
    "_forward_reward_weight",
    "_ctrl_cost_weight",
    "_reset_noise_scale",
    "_exclude_current_positions_from_observation",
)
_HEALTH_OPTIONS = (*_OPTIONS, "_healthy_reward", "_terminate_when_unhealthy", "_healthy_z_range")

# An instance's attributes that are no options. Any attribute besides these and the options may be a rule we lack.
_OTHER_ATTRIBUTES = {
    *("model", "data", "fullpath", "spec", "metadata", "action_space", "observation_space", "observation_structure"),
    *("render_mode", "width", "height", "camera_id", "camera_name", "mujoco_renderer"),
    *("_ezpickle_args", "_ezpickle_kwargs", "_np_random", "_np_random_seed"),
}


class Locomotion:
    """What the four share: a noisy start, and a reward for forward speed less effort. Options are read from `env`."""

    xml: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = _OPTIONS
    ground_axes: ClassVar[int] = 1
    gaussian_start: ClassVar[bool] = False

    def __init__(self, env: Any, num_envs: int, persistent: bool = False) -> None:
        from mujoco.batch import Batch  # Older releases of MuJoCo lack it.

        self.env = env
        self.batch = Batch(env.model, num_envs, nthread=1, persistent=persistent)
        self.qpos, self.qvel, self.ctrl = (self.batch.bind(name) for name in ("qpos", "qvel", "ctrl"))
        self._blank = self.batch.state[0].copy()
        self._dt = env.dt
        self._first_observed = self.ground_axes if env._exclude_current_positions_from_observation else 0

    @classmethod
    def why_not(cls, env: Any, twin: Any) -> str | None:
        if Path(env.fullpath).resolve() != (_ASSETS / cls.xml).resolve():
            return f"it has a custom XML file, {Path(env.fullpath).name}"
        if unknown := sorted((vars(env).keys() - _OTHER_ATTRIBUTES) ^ set(cls.options)):
            return f"the option `{unknown[0].lstrip('_')}` is unknown"
        for name in cls.options:
            if not np.array_equal(getattr(env, name), getattr(twin, name)):
                return f"its instances differ in `{name.lstrip('_')}`"
        return None

    def reset(self, ids: np.ndarray, rngs: Sequence[np.random.Generator], stage: int) -> np.ndarray:
        # A state row is all that a simulation remembers, and writing one is far quicker than `Batch.reset`.
        self.batch.state[ids] = self._blank
        self.batch.warning[ids] = 0
        env, noise = self.env, self.env._reset_noise_scale
        nq, nv = len(env.init_qpos), len(env.init_qvel)
        for index, rng in zip(ids, rngs, strict=True):
            self.qpos[index] = env.init_qpos + rng.uniform(-noise, noise, nq)
            push = noise * rng.standard_normal(nv) if self.gaussian_start else rng.uniform(-noise, noise, nv)
            self.qvel[index] = env.init_qvel + push
        self._begin(ids, stage)
        return self._observe(ids)

    def step(
        self, actions: np.ndarray, ids: np.ndarray | None, stage: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        env = self.env
        self.ctrl[:] = actions
        reward = env._forward_reward_weight * (self._advance(ids, stage) / self._dt)
        terminated = np.zeros(len(reward), dtype=bool)
        if (healthy := self._healthy()) is not None:
            reward += healthy * env._healthy_reward
            if env._terminate_when_unhealthy:
                terminated = ~healthy
        return self._observe(slice(None)), reward - self._costs(actions), terminated

    def _begin(self, ids: np.ndarray, stage: int) -> None:
        if stage:
            self.batch.forward(ids, stage)

    def _advance(self, ids: np.ndarray | None, stage: int) -> np.ndarray:
        """Run the physics and return how far each env moved along x."""
        before = self.qpos[:, 0].copy()
        self.batch.step(ids, self.env.frame_skip, stage)
        return self.qpos[:, 0] - before

    def _observe(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.concatenate((self.qpos[rows, self._first_observed :], self.qvel[rows]), axis=1)

    def _healthy(self) -> np.ndarray | None:
        """None for an env with no such rule."""
        return None

    def _costs(self, actions: np.ndarray) -> np.ndarray:
        return self.env._ctrl_cost_weight * np.square(actions).sum(axis=1)


class HalfCheetah(Locomotion):
    xml = "half_cheetah.xml"
    gaussian_start = True


class Walker2d(Locomotion):
    xml = "walker2d_v5.xml"
    options: ClassVar[tuple[str, ...]] = (*_HEALTH_OPTIONS, "_healthy_angle_range")

    def _observe(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.concatenate((self.qpos[rows, self._first_observed :], self.qvel[rows].clip(-10.0, 10.0)), axis=1)

    def _healthy(self) -> np.ndarray:
        height, pitch = self.qpos[:, 1], self.qpos[:, 2]
        return _inside(height, self.env._healthy_z_range) & _inside(pitch, self.env._healthy_angle_range)


class Hopper(Walker2d):
    xml = "hopper.xml"
    options = (*Walker2d.options, "_healthy_state_range")

    def _healthy(self) -> np.ndarray:
        state = np.concatenate((self.qpos[:, 2:], self.qvel), axis=1)
        return super()._healthy() & _inside(state, self.env._healthy_state_range).all(axis=1)


class Ant(Locomotion):
    """Gymnasium's Ant reads its position and contact forces as the last substep left them, before any refresh."""

    xml = "ant.xml"
    options = (
        *_HEALTH_OPTIONS,
        "_main_body",
        "_contact_cost_weight",
        "_contact_force_range",
        "_include_cfrc_ext_in_observation",
    )
    ground_axes = 2
    gaussian_start = True

    def __init__(self, env: Any, num_envs: int) -> None:
        self._uses_forces = bool(env._include_cfrc_ext_in_observation or env._contact_cost_weight)
        # Only a persistent batch keeps the contacts that forces are worked out from.
        super().__init__(env, num_envs, persistent=self._uses_forces)
        self._body_x = self.batch.bind("xpos")[:, env.model.body(env._main_body).id, 0]
        self._last_x = np.zeros(num_envs)
        self._forces = np.zeros((num_envs, env.model.nbody, 6))
        self._data = mujoco.MjData(env.model)

    def _begin(self, ids: np.ndarray, stage: int) -> None:
        self.batch.forward(ids, max(stage, int(mujoco.mjtStage.mjSTAGE_POS)))
        self._last_x[ids] = self._body_x[ids]
        self._forces[ids] = np.clip(0.0, *self.env._contact_force_range)

    def _advance(self, ids: np.ndarray | None, stage: int) -> np.ndarray:
        self.batch.step(ids, self.env.frame_skip)
        moved = self._body_x - self._last_x
        rows = slice(None) if ids is None else ids
        self._last_x[rows] = self._body_x[rows]
        if self._uses_forces:
            for index in range(len(moved)) if ids is None else ids.tolist():
                mujoco.mj_rnePostConstraint(self.env.model, self.batch.get_data(index, self._data))
                self._forces[index] = self._data.cfrc_ext
            np.clip(self._forces, *self.env._contact_force_range, out=self._forces)
        if stage:
            self.batch.forward(ids, stage)
        return moved

    def _observe(self, rows: np.ndarray | slice) -> np.ndarray:
        state = super()._observe(rows)
        if not self.env._include_cfrc_ext_in_observation:
            return state
        return np.concatenate((state, self._forces.reshape(len(self._forces), -1)[rows, 6:]), axis=1)

    def _healthy(self) -> np.ndarray:
        low, high = self.env._healthy_z_range
        finite = np.isfinite(self.qpos).all(axis=1) & np.isfinite(self.qvel).all(axis=1)
        return finite & (low <= self.qpos[:, 2]) & (self.qpos[:, 2] <= high)

    def _costs(self, actions: np.ndarray) -> np.ndarray:
        return super()._costs(actions) + self.env._contact_cost_weight * np.square(self._forces).sum(axis=(1, 2))


def _inside(values: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])


RULES = {
    "gymnasium.envs.mujoco.ant_v5.AntEnv": Ant,
    "gymnasium.envs.mujoco.half_cheetah_v5.HalfCheetahEnv": HalfCheetah,
    "gymnasium.envs.mujoco.hopper_v5.HopperEnv": Hopper,
    "gymnasium.envs.mujoco.walker2d_v5.Walker2dEnv": Walker2d,
}
