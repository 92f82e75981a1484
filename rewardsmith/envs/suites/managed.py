"""What Isaac Lab and mjlab have in common: mjlab follows Isaac Lab's design, down to the names."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ...errors import InputError
from ...task.settings import Task
from .hooked import HookedSim
from .scene import XYZ, Gauge, Read, gauge, joints, motion, pose, rows

# An episode that is set to last longer than this has no real limit.
_ENDLESS = 10**8
TIMES = {
    "air_time": "the time since the last contact, 0 while touching",
    "contact_time": "the time since the contact began, 0 while apart",
}


class LabSim(HookedSim):
    """`group` is the group of observations that the policy sees."""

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

    def placed(self, owner: Any, attribute: str) -> Read:
        """Reads world positions from each env's own origin, so that all envs look alike."""
        read = self.reader(owner, attribute)

        def local() -> torch.Tensor:
            value = read()
            return value - self.env.scene.env_origins.reshape(self.num_envs, *[1] * (value.ndim - 2), 3)

        return local

    def poses(self, name: str, what: str, owner: Any, prefix: str) -> list[Gauge]:
        return pose(name, what, self.placed(owner, f"{prefix}_pos_w"), self.reader(owner, f"{prefix}_quat_w"))

    def bodies(self, name: str, what: str, owner: Any, prefix: str) -> list[Gauge]:
        speeds = (self.reader(owner, f"{prefix}_{kind}_vel_w") for kind in ("lin", "ang"))
        return [*self.poses(name, what, owner, prefix), *motion(name, what, *speeds)]

    def root(self, name: str, owner: Any) -> Iterator[Gauge]:
        yield from self.bodies(name, f"the root of {name}", owner, "root_link")
        for suffix, attribute, what, unit in (
            ("local_linvel", "root_link_lin_vel_b", "linear velocity", "m/s"),
            ("local_angvel", "root_link_ang_vel_b", "angular velocity", "rad/s"),
            ("gravity", "projected_gravity_b", "the unit vector that points down (z is -1 when level)", ""),
        ):
            about = f"{what}, in the axes of the root of {name}"
            yield gauge(f"{name}_{suffix}", about, self.reader(owner, attribute), unit, XYZ)

    def limbs(self, name: str, owner: Any, torque: str) -> Iterator[Gauge]:
        names = owner.joint_names
        # A ball joint has more entries than names.
        names = names if self.reader(owner, "joint_pos")().shape[1] == len(names) else ()
        yield from joints(name, names, self.reader(owner, "joint_pos"), self.reader(owner, "joint_vel"))
        about = f"what the actuators apply to each joint of {name}"
        yield gauge(f"{name}_joint_torque", about, self.reader(owner, torque), "N m, or N if it slides", names)
        yield from self.bodies(f"{name}_body", f"each body of {name} ({rows(owner.body_names)})", owner, "body_link")

    def commands(self) -> Iterator[Gauge]:
        manager = self.env.command_manager
        for name in manager.active_terms:
            term = manager.get_term(name)
            if math.prod(term.command.shape):
                about = f"the goal that the env sets, as its {type(term).__name__} gives it"
                yield gauge(f"{name}_command", about, lambda term=term: term.command)  # type: ignore[misc]
