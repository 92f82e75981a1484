"""Gymnasium's Hopper, Walker2d, HalfCheetah and Ant (v5) for a whole batch at once, whichever physics runs them.

They take NumPy arrays or torch tensors, and leave the physics to an adapter. Sums keep Gymnasium's order of
operations, so that on MuJoCo results agree to the last bit.
"""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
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


class Motion(NamedTuple):
    """Some envs' state, one row each. `forces` is MuJoCo's `cfrc_ext`, or None where the rules do not use it."""

    qpos: Any
    qvel: Any
    forces: Any


class Locomotion:
    """What the four share: a noisy start, and a reward for forward speed less effort. Options are read from `env`.

    `xp` is the module of the arrays. Progress is that of `qpos[:, 0]`, or of the body `tracked` if there is one.
    """

    xml: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = _OPTIONS
    ground_axes: ClassVar[int] = 1
    gaussian_start: ClassVar[bool] = False
    tracked: int | None = None
    uses_forces = False

    def __init__(self, env: Any, xp: ModuleType) -> None:
        self.env, self.xp, self._dt = env, xp, env.dt
        self._first_observed = self.ground_axes if env._exclude_current_positions_from_observation else 0

    def why_not(self, other: Any) -> str | None:
        """None if these rules cover both `env` and `other`, a second instance of it; else the reason."""
        env = self.env
        if Path(env.fullpath).resolve() != (_ASSETS / self.xml).resolve():
            return f"it has a custom XML file, {Path(env.fullpath).name}"
        if unknown := sorted((vars(env).keys() - _OTHER_ATTRIBUTES) ^ set(self.options)):
            return f"the option `{unknown[0].lstrip('_')}` is unknown"
        for name in self.options:
            if not np.array_equal(getattr(env, name), getattr(other, name)):
                return f"its instances differ in `{name.lstrip('_')}`"
        return None

    def start(self, rngs: Sequence[np.random.Generator]) -> tuple[np.ndarray, np.ndarray]:
        """A first qpos and qvel from each generator, drawn on the host just as the env draws them."""
        env, noise = self.env, self.env._reset_noise_scale
        nq, nv = len(env.init_qpos), len(env.init_qvel)
        shift, push = np.empty((len(rngs), nq)), np.empty((len(rngs), nv))
        for row, rng in enumerate(rngs):
            shift[row] = rng.uniform(-noise, noise, nq)
            push[row] = noise * rng.standard_normal(nv) if self.gaussian_start else rng.uniform(-noise, noise, nv)
        return env.init_qpos + shift, env.init_qvel + push

    def start_noise(self, uniform: Any, normal: Any) -> Any:
        """What `start` adds to qpos and qvel, side by side, from numbers of that shape in [0, 1) and N(0, 1)."""
        nq, noise = len(self.env.init_qpos), 2 * uniform - 1
        push = normal if self.gaussian_start else noise
        return self.env._reset_noise_scale * self.xp.concatenate((noise[:, :nq], push[:, nq:]), axis=1)

    def observe(self, now: Motion) -> Any:
        return self.xp.concatenate((now.qpos[:, self._first_observed :], now.qvel), axis=1)

    def reward_and_termination(self, now: Motion, progress: Any, actions: Any) -> tuple[Any, Any]:
        """The rewards and terminations of a step that took each env `progress` further along x."""
        env = self.env
        reward = env._forward_reward_weight * (progress / self._dt)
        terminated = self.xp.zeros_like(reward, dtype=bool)
        if (healthy := self._healthy(now)) is not None:
            reward += healthy * env._healthy_reward
            if env._terminate_when_unhealthy:
                terminated = ~healthy
        return reward - self._costs(now, actions), terminated

    def _healthy(self, now: Motion) -> Any:
        """None for an env with no such rule."""
        return None

    def _costs(self, now: Motion, actions: Any) -> Any:
        return self.env._ctrl_cost_weight * self.xp.square(actions).sum(axis=1)


class HalfCheetah(Locomotion):
    xml = "half_cheetah.xml"
    gaussian_start = True


class Walker2d(Locomotion):
    xml = "walker2d_v5.xml"
    options: ClassVar[tuple[str, ...]] = (*_HEALTH_OPTIONS, "_healthy_angle_range")

    def observe(self, now: Motion) -> Any:
        return self.xp.concatenate((now.qpos[:, self._first_observed :], now.qvel.clip(-10.0, 10.0)), axis=1)

    def _healthy(self, now: Motion) -> Any:
        height, pitch = now.qpos[:, 1], now.qpos[:, 2]
        return _inside(height, self.env._healthy_z_range) & _inside(pitch, self.env._healthy_angle_range)


class Hopper(Walker2d):
    xml = "hopper.xml"
    options = (*Walker2d.options, "_healthy_state_range")

    def _healthy(self, now: Motion) -> Any:
        state = self.xp.concatenate((now.qpos[:, 2:], now.qvel), axis=1)
        return super()._healthy(now) & _inside(state, self.env._healthy_state_range).all(axis=1)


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

    def __init__(self, env: Any, xp: ModuleType) -> None:
        super().__init__(env, xp)
        self.tracked = env.model.body(env._main_body).id
        self.uses_forces = bool(env._include_cfrc_ext_in_observation or env._contact_cost_weight)

    def observe(self, now: Motion) -> Any:
        state = super().observe(now)
        if not self.env._include_cfrc_ext_in_observation:
            return state
        forces = self._clipped_forces(now)[:, 1:].reshape(len(state), 6 * (self.env.model.nbody - 1))
        return self.xp.concatenate((state, forces), axis=1)

    def _healthy(self, now: Motion) -> Any:
        low, high = self.env._healthy_z_range
        finite = self.xp.isfinite(now.qpos).all(axis=1) & self.xp.isfinite(now.qvel).all(axis=1)
        return finite & (low <= now.qpos[:, 2]) & (now.qpos[:, 2] <= high)

    def _costs(self, now: Motion, actions: Any) -> Any:
        effort = super()._costs(now, actions)
        if not self.uses_forces:
            return effort
        return effort + self.env._contact_cost_weight * self.xp.square(self._clipped_forces(now)).sum(axis=(1, 2))

    def _clipped_forces(self, now: Motion) -> Any:
        return now.forces.clip(*self.env._contact_force_range)


def _inside(values: Any, bounds: Sequence[float]) -> Any:
    return (bounds[0] < values) & (values < bounds[1])


# By the class's full name, so that a subclass is unknown and no env's package has to be imported.
_RULES: dict[str, type[Locomotion]] = {
    "gymnasium.envs.mujoco.ant_v5.AntEnv": Ant,
    "gymnasium.envs.mujoco.half_cheetah_v5.HalfCheetahEnv": HalfCheetah,
    "gymnasium.envs.mujoco.hopper_v5.HopperEnv": Hopper,
    "gymnasium.envs.mujoco.walker2d_v5.Walker2dEnv": Walker2d,
}


def is_locomotion(env: Any) -> bool:
    return _class_name(env) in _RULES


def rules_of(env: Any, xp: ModuleType = np) -> Locomotion:
    """The rules of an unwrapped env that `is_locomotion`, for arrays of the module `xp`."""
    return _RULES[_class_name(env)](env, xp)


def _class_name(env: Any) -> str:
    return f"{type(env).__module__}.{type(env).__qualname__}"
