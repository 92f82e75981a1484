"""Isaac Lab 3, direct and manager-based: `env = "isaaclab:ID"`.

`env_kwargs.presets` selects presets, such as the physics engine. The other keys are written into the env config.
mjlab follows Isaac Lab's design, down to the names, and shares `LabSim` with it.
"""

import copy
import importlib
import inspect
import math
import re
import sys
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ...errors import InputError
from ...task.settings import Task
from ..loading import env_arguments
from . import configure, register, require_known, require_package
from .base import WXYZ, XYZ, HookedSim, Read, TensorField, axis_names, joints, motion, pose

# Never closed: closing Isaac Sim ends the process, and a later launch joins the one that is running.
_RUNTIME = ExitStack()
# An episode that is set to last longer than this has no real limit.
_ENDLESS = 10**8
CONTACT_TIMES = {
    "air_time": "the time since the last contact, 0 while touching",
    "contact_time": "the time since the contact began, 0 while apart",
}


def open_sim(task: Task, id: str, num_envs: int, device: torch.device) -> "IsaacLabSim":
    require_package("isaaclab", task)
    # In Isaac Lab 2, nothing else can be imported before its app has started.
    launch = getattr(importlib.import_module("isaaclab.app"), "launch_simulation", None)
    parse = launch and importlib.import_module("isaaclab_tasks.utils").parse_env_cfg
    if not (launch and parse and "overrides" in inspect.signature(parse).parameters):
        found = getattr(sys.modules["isaaclab"], "__version__", "unknown")
        problem = f"This Isaac Lab (package version {found}) is older than the release 3.0, the only one supported"
        raise InputError("unsupported-env", f"{problem}. Install 3.0, on Python 3.12.")
    id, settings = register(task, id), env_arguments(task)
    require_known(id, [key for key, spec in gym.registry.items() if "env_cfg_entry_point" in spec.kwargs], "isaaclab")
    presets = settings.pop("presets", [])
    chosen = [f"presets={name}" for name in ([presets] if isinstance(presets, str) else presets)]
    config = parse(id, overrides=chosen)
    # So that what is drawn once, such as terrain and masses, is the same in training and evaluation.
    config.seed = 0
    configure(config, settings)
    config.scene.num_envs, config.sim.device = num_envs, str(device)
    _RUNTIME.enter_context(launch(config, {"device": str(device), "visualizer": "none", "livestream": 0}))
    with ExitStack() as on_failure:
        env = gym.make(id, cfg=config, disable_env_checker=True).unwrapped
        on_failure.callback(env.close)
        sim = attach(task, env)
        on_failure.pop_all()
    return sim


def attach(task: Task, env: Any) -> "IsaacLabSim":
    kinds = importlib.import_module("isaaclab.envs")
    if isinstance(env, kinds.ManagerBasedRLEnv):
        return ManagerSim(task, env)
    if isinstance(env, kinds.DirectRLEnv):
        return DirectSim(task, env)
    wanted = "a DirectRLEnv or a ManagerBasedRLEnv, with one agent"
    raise InputError("unsupported-env", f"`{task.env}` is a {type(env).__name__}, but should be {wanted}.")


class LabSim(HookedSim):
    """An env of Isaac Lab or mjlab. `group` is the group of observations that the policy sees."""

    group: str

    def __init__(self, task: Task, env: Any) -> None:
        own = env.single_action_space
        if not hasattr(own, "low") or len(own.shape) != 1:
            raise InputError("unsupported-env", f"`{task.env}` has the actions {own}. Only a flat Box is supported.")
        actions = gym.spaces.Box(np.full(own.shape, own.low, np.float32), np.full(own.shape, own.high, np.float32))
        limit = int(env.max_episode_length)
        super().__init__(task, env, actions, env.step_dt, limit if 0 < limit < _ENDLESS else None)

    def reward_method(self) -> tuple[Any, str]:
        return self.env.reward_manager, "compute"

    def reset_method(self) -> tuple[Any, str]:
        return self.env, "_reset_idx"

    def curriculum(self) -> dict[str, int]:
        terms = len(getattr(getattr(self.env, "curriculum_manager", None), "active_terms", ()))
        terrain = self._terrain()
        return {"terms": terms, "terrain_levels": len(terrain.terrain_origins) if terrain else 0} if terms else {}

    def terrain_levels(self) -> np.ndarray:
        terrain = self._terrain()
        return terrain.terrain_levels.cpu().numpy().copy() if terrain else np.zeros(self.num_envs, np.int64)

    @contextmanager
    def curriculum_held(self, step: int, levels: np.ndarray) -> Iterator[None]:
        self.env.common_step_counter = step
        if terrain := self._terrain():
            terrain.terrain_levels[:] = torch.as_tensor(levels, device=self.device)
            terrain.env_origins[:] = terrain.terrain_origins[terrain.terrain_levels, terrain.terrain_types]
            terrain.update_env_origins = lambda *args, **kwargs: None
        yield
        self.env.common_step_counter = step
        if terrain:
            del terrain.update_env_origins

    def _terrain(self) -> Any:
        """The scene's, if it has levels."""
        terrain = getattr(self.env.scene, "terrain", None)
        return None if getattr(terrain, "terrain_origins", None) is None else terrain

    def policy_input(self, obs: Mapping[str, Any]) -> torch.Tensor:
        if self.group not in obs:
            message = f"The env's observations have no group `{self.group}`, only {', '.join(obs)}."
            raise InputError("unsupported-env", message)
        seen = obs[self.group]
        parts = list(seen.values()) if isinstance(seen, Mapping) else [seen]
        if any(part.ndim > 3 for part in parts):
            message = f"The env's `{self.group}` observations hold images. Choose a task that observes its state."
            raise InputError("unsupported-env", message)
        return torch.cat([part.reshape(self.num_envs, -1).float() for part in parts], dim=1)

    @abstractmethod
    def reader(self, owner: Any, attribute: str) -> Read:
        """Reads an array of `owner.data` as a tensor, with w first if it holds quaternions."""

    def local_position(self, owner: Any, attribute: str) -> Read:
        """Reads world positions from each env's own origin, so that all envs look alike."""
        read = self.reader(owner, attribute)

        def local() -> torch.Tensor:
            value = read()
            return value - self.env.scene.env_origins.reshape(self.num_envs, *[1] * (value.ndim - 2), 3)

        return local

    def poses(self, name: str, what: str, owner: Any, prefix: str) -> list[TensorField]:
        return pose(name, what, self.local_position(owner, f"{prefix}_pos_w"), self.reader(owner, f"{prefix}_quat_w"))

    def bodies(self, name: str, what: str, owner: Any, prefix: str) -> list[TensorField]:
        speeds = (self.reader(owner, f"{prefix}_{kind}_vel_w") for kind in ("lin", "ang"))
        return [*self.poses(name, what, owner, prefix), *motion(name, what, *speeds)]

    def root(self, name: str, owner: Any) -> Iterator[TensorField]:
        yield from self.bodies(name, f"the root of {name}", owner, "root_link")
        for suffix, attribute, what, unit in (
            ("local_linvel", "root_link_lin_vel_b", "linear velocity", "m/s"),
            ("local_angvel", "root_link_ang_vel_b", "angular velocity", "rad/s"),
            ("gravity", "projected_gravity_b", "the unit vector that points down (z is -1 when level)", ""),
        ):
            about = f"{what}, in the axes of the root of {name}"
            yield TensorField(f"{name}_{suffix}", about, self.reader(owner, attribute), unit, XYZ)

    def articulation(self, name: str, owner: Any, torque: str) -> Iterator[TensorField]:
        names = owner.joint_names
        # A ball joint has more entries than names.
        names = names if self.reader(owner, "joint_pos")().shape[1] == len(names) else ()
        yield from joints(name, names, self.reader(owner, "joint_pos"), self.reader(owner, "joint_vel"))
        about = f"what the actuators apply to each joint of {name}"
        yield TensorField(f"{name}_joint_torque", about, self.reader(owner, torque), "N m, or N if it slides", names)
        each = f"each body of {name} ({axis_names(owner.body_names)})"
        yield from self.bodies(f"{name}_body", each, owner, "body_link")

    def commands(self) -> Iterator[TensorField]:
        manager = self.env.command_manager
        for name in manager.active_terms:
            term = manager.get_term(name)
            if math.prod(term.command.shape):
                yield self.command(f"{name}_command", term)

    def command(self, name: str, term: Any) -> TensorField:
        return TensorField(
            name, f"the goal that the env sets, as its {type(term).__name__} gives it", lambda: term.command
        )


class IsaacLabSim(LabSim):
    name, group, quaternions_end_in_w = "isaaclab", "policy", True

    def restart(self, ids: torch.Tensor) -> Any:
        env = self.env
        if len(ids) == self.num_envs:
            obs = self.own_reset()[0]
        else:
            env._reset_idx(ids.int())
            env.sim.forward()
            obs = env.obs_buf = _merged(self.obs, self.observe_again(), ids)
        # Some tasks start their episodes' clocks at random, to spread the resets out.
        env.episode_length_buf[ids] = 0
        return obs

    def observe_again(self) -> Any:
        """A second observation within one step, for the envs that have just been reset."""
        return self.env._compute_observations()

    def envs_reset_by(self, *args: Any, **kwargs: Any) -> Any:
        return None

    def reader(self, owner: Any, attribute: str) -> Read:
        if "quat" in attribute:
            return lambda: getattr(owner.data, attribute).torch.roll(1, dims=-1)
        if attribute == "applied_effort":
            return lambda: owner.actuators.applied_effort.torch
        return lambda: getattr(owner.data, attribute).torch

    def command(self, name: str, term: Any) -> TensorField:
        """A pose is a position and a quaternion. Seven entries alone could also be the targets of an arm's joints."""
        value, words = term.command, " ".join([type(term).__name__, *vars(term)])
        is_pose = value.shape[1:] == (7,) and re.search("pose|quat", words, re.IGNORECASE)
        if not (is_pose and bool((value[:, 3:].norm(dim=1) - 1).abs().max() < 1e-3)):
            return super().command(name, term)
        frame = ", in the axes of the robot's root and from there" if hasattr(term, "pose_command_b") else ""
        about = f"the pose that the env sets as the goal{frame}: a position, then a quaternion with w first"
        labels = (*XYZ, *(f"q{axis}" for axis in WXYZ))
        return TensorField(name, about, lambda: term.command[:, [0, 1, 2, 6, 3, 4, 5]], "", labels)

    def scene(self) -> Iterator[TensorField]:
        scene = self.env.scene
        for name, robot in scene.articulations.items():
            yield from () if robot.is_fixed_base else self.root(name, robot)
            yield from self.articulation(name, robot, "applied_effort")
        for name, body in scene.rigid_objects.items():
            yield from self.root(name, body)
        for name, group in scene.rigid_object_collections.items():
            yield from self.bodies(name, f"each object of {name} ({axis_names(group.body_names)})", group, "body_link")
        for name, sensor in scene.sensors.items():
            yield from self._sensor(name, sensor)

    def _sensor(self, name: str, sensor: Any) -> Iterator[TensorField]:
        if hasattr(sensor.cfg, "target_frames"):
            frames = f"each frame of {name} ({axis_names(sensor.data.target_frame_names)})"
            yield from self.poses(name, frames, sensor, "target")
        elif hasattr(sensor.cfg, "track_air_time"):
            names = sensor.body_names
            bodies = f"each body of the sensor {name} ({axis_names(names)})"
            about = f"the net normal contact force, in world axes, on {bodies}"
            yield TensorField(f"{name}_force", about, self.reader(sensor, "net_normal_forces_w"), "N", XYZ)
            for kind, what in CONTACT_TIMES.items() if sensor.cfg.track_air_time else ():
                read = self.reader(sensor, f"current_{kind}")
                yield TensorField(f"{name}_{kind}", f"{what}, from the sensor {name}", read, "s", names)


class DirectSim(IsaacLabSim):
    def reward_method(self) -> tuple[Any, str]:
        return self.env, "_get_rewards"


class ManagerSim(IsaacLabSim):
    def observe_again(self) -> Any:
        """Histories advance for all envs at once, so this works on copies of them."""
        manager = self.env.observation_manager
        kept = {key: vars(manager)[key] for key in ("_group_obs_term_history_buffer", "_group_obs_term_delay_buffer")}
        vars(manager).update(copy.deepcopy(kept))
        try:
            return manager.compute(update_history=True)
        finally:
            vars(manager).update(kept)

    def envs_reset_by(self, env_ids: Any = None, **kwargs: Any) -> Any:
        return env_ids

    def scene(self) -> Iterator[TensorField]:
        yield from super().scene()
        yield from self.commands()


def _merged(old: Any, new: Any, ids: torch.Tensor) -> Any:
    """The observations `old`, with the rows `ids` from `new`."""
    if isinstance(new, Mapping):
        return {key: _merged(old[key], part, ids) for key, part in new.items()}
    return old.index_copy(0, ids, new[ids])
