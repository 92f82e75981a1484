"""Gymnasium's Hopper, Walker2d, HalfCheetah and Ant (v5) for a whole batch at once, whichever physics runs them.

They take NumPy arrays or torch tensors, and leave the physics to an adapter. Sums keep Gymnasium's order of
operations, so that on MuJoCo results agree to the last bit.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.seeding import np_random

from ..errors import InputError
from .mujoco_fields import MujocoFields, silence_warnings
from .wrappers import time_limit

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
BAD_NUMBERS = "MuJoCo found a position, velocity or acceleration that is huge or not a number"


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

    def start(self, rngs: Sequence[np.random.Generator]) -> tuple[np.ndarray, np.ndarray]:
        """A first qpos and qvel from each generator, drawn on the host just as the env draws them."""
        env, noise = self.env, self.env._reset_noise_scale
        nq, nv = len(env.init_qpos), len(env.init_qvel)
        shift, push = np.empty((len(rngs), nq)), np.empty((len(rngs), nv))
        for row, rng in enumerate(rngs):
            shift[row] = rng.uniform(-noise, noise, nq)
            push[row] = noise * rng.standard_normal(nv) if self.gaussian_start else rng.uniform(-noise, noise, nv)
        return env.init_qpos + shift, env.init_qvel + push

    def observe(self, now: Motion) -> Any:
        return self.xp.concatenate((now.qpos[:, self._first_observed :], now.qvel), axis=1)

    def judge(self, now: Motion, moved: Any, actions: Any) -> tuple[Any, Any]:
        """The rewards and terminations of a step that took each env `moved` along x."""
        env = self.env
        reward = env._forward_reward_weight * (moved / self._dt)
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
        forces = self._felt(now)[:, 1:].reshape(len(state), 6 * (self.env.model.nbody - 1))
        return self.xp.concatenate((state, forces), axis=1)

    def _healthy(self, now: Motion) -> Any:
        low, high = self.env._healthy_z_range
        finite = self.xp.isfinite(now.qpos).all(axis=1) & self.xp.isfinite(now.qvel).all(axis=1)
        return finite & (low <= now.qpos[:, 2]) & (now.qpos[:, 2] <= high)

    def _costs(self, now: Motion, actions: Any) -> Any:
        effort = super()._costs(now, actions)
        if not self.uses_forces:
            return effort
        return effort + self.env._contact_cost_weight * self.xp.square(self._felt(now)).sum(axis=(1, 2))

    def _felt(self, now: Motion) -> Any:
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


def rules_of(env: Any) -> type[Locomotion] | None:
    """The rules for an unwrapped env of this class, if there are any."""
    return _RULES.get(f"{type(env).__module__}.{type(env).__qualname__}")


class StandIn:
    """The description, rules and random starts of `num_envs` copies of an env, in arrays of the module `xp`."""

    def __init__(self, make_env: Callable[[], gym.Env], num_envs: int, xp: ModuleType) -> None:
        silence_warnings()
        with closing(make_env()) as env:
            inner: Any = env.unwrapped
            rules = rules_of(inner)
            assert rules, "`why_not` declines other envs"
            self._rules = rules(inner, xp)
        self.num_envs = num_envs
        self.observation_space: gym.Space = env.observation_space
        self.action_space: gym.Space = env.action_space
        self.dt = float(inner.dt)
        self.time_limit = time_limit(env)
        self._model = inner.model
        self._maths = MujocoFields(self._model)
        self.fields = self._maths.fields
        # A factory may have seeded its env already.
        self._rngs = [copy.deepcopy(inner._np_random) or np_random()[0] for _ in range(num_envs)]

    def _starts(self, ids: np.ndarray, seeds: Sequence[int] | None) -> tuple[np.ndarray, np.ndarray]:
        if seeds is not None:
            for index, seed in zip(ids, seeds, strict=True):
                self._rngs[index] = np_random(int(seed))[0]
        return self._rules.start([self._rngs[index] for index in ids])

    def _require_shape(self, actions: Any) -> None:
        if actions.shape != (self.num_envs, self._model.nu):
            raise ValueError(f"Got actions of shape {tuple(actions.shape)}, not {(self.num_envs, self._model.nu)}.")


def diverged(detail: str) -> InputError:
    remedy = "Check the env's options and model: large reset noise or a long timestep can cause this."
    return InputError("diverged", f"The simulation diverged: {detail}. {remedy}")
