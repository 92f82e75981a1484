"""Isaac Lab 3, direct and manager-based: `env = "isaaclab:ID"`.

`env_kwargs.presets` selects presets, such as the physics engine. The other keys are written into the env config.
"""

import copy
import importlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import torch

from ...errors import InputError
from ...task.settings import Task
from ..device import Hosted, require_device
from ..loading import env_arguments
from ..sim import Sim
from .hooked import configure, generators_kept, register, require_known, require_package
from .managed import TIMES, LabSim
from .scene import XYZ, Gauge, Read, gauge, rows

# Never closed: closing Isaac Sim ends the process, and a later launch joins the one that is running.
_RUNTIME = ExitStack()


def open_sim(task: Task, id: str, num_envs: int) -> Sim:
    device = require_device(task.train.device)
    require_package("isaaclab", task)
    parse = importlib.import_module("isaaclab_tasks.utils").parse_env_cfg
    id, settings = register(task, id), env_arguments(task)
    require_known(id, [key for key, spec in gym.registry.items() if "env_cfg_entry_point" in spec.kwargs], "isaaclab")
    presets = settings.pop("presets", [])
    chosen = [f"presets={name}" for name in ([presets] if isinstance(presets, str) else presets)]
    config = parse(id, overrides=chosen)
    # So that what is drawn once, such as terrain and masses, is the same in training and evaluation.
    config.seed = 0
    configure(config, settings)
    config.scene.num_envs, config.sim.device = num_envs, str(device)
    launch = importlib.import_module("isaaclab.app").launch_simulation
    _RUNTIME.enter_context(launch(config, {"device": str(device), "visualizer": "none", "livestream": 0}))
    with generators_kept(device), ExitStack() as on_failure:
        env = gym.make(id, cfg=config, disable_env_checker=True).unwrapped
        on_failure.callback(env.close)
        sim = Hosted(attach(task, env))
        on_failure.pop_all()
    return sim


def attach(task: Task, env: Any) -> "IsaacSim":
    kinds = importlib.import_module("isaaclab.envs")
    if isinstance(env, kinds.ManagerBasedRLEnv):
        return ManagerSim(task, env)
    if isinstance(env, kinds.DirectRLEnv):
        return DirectSim(task, env)
    wanted = "a DirectRLEnv or a ManagerBasedRLEnv, with one agent"
    raise InputError("unsupported-env", f"`{task.env}` is a {type(env).__name__}, but should be {wanted}.")


class IsaacSim(LabSim):
    name, group = "isaaclab", "policy"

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

    def reset_by(self, *args: Any, **kwargs: Any) -> Any:
        return None

    def reader(self, owner: Any, attribute: str) -> Read:
        if "quat" in attribute:
            return lambda: getattr(owner.data, attribute).torch.roll(1, dims=-1)
        if attribute == "applied_effort":
            return lambda: owner.actuators.applied_effort.torch
        return lambda: getattr(owner.data, attribute).torch

    def scene(self) -> Iterator[Gauge]:
        scene = self.env.scene
        for name, robot in scene.articulations.items():
            yield from () if robot.is_fixed_base else self.root(name, robot)
            yield from self.limbs(name, robot, "applied_effort")
        for name, body in scene.rigid_objects.items():
            yield from self.root(name, body)
        for name, group in scene.rigid_object_collections.items():
            yield from self.bodies(name, f"each object of {name} ({rows(group.body_names)})", group, "body_link")
        for name, sensor in scene.sensors.items():
            yield from self._sensor(name, sensor)

    def _sensor(self, name: str, sensor: Any) -> Iterator[Gauge]:
        if hasattr(sensor.cfg, "target_frames"):
            frames = f"each frame of {name} ({rows(sensor.data.target_frame_names)})"
            yield from self.poses(name, frames, sensor, "target")
        elif hasattr(sensor.cfg, "track_air_time"):
            names = sensor.body_names
            about = f"the net normal contact force, in world axes, on each body of the sensor {name} ({rows(names)})"
            yield gauge(f"{name}_force", about, self.reader(sensor, "net_normal_forces_w"), "N", XYZ)
            for kind, what in TIMES.items() if sensor.cfg.track_air_time else ():
                read = self.reader(sensor, f"current_{kind}")
                yield gauge(f"{name}_{kind}", f"{what}, from the sensor {name}", read, "s", names)


class DirectSim(IsaacSim):
    def reward_method(self) -> tuple[Any, str]:
        return self.env, "_get_rewards"


class ManagerSim(IsaacSim):
    def observe_again(self) -> Any:
        """Histories advance for all envs at once, so this works on copies of them."""
        manager = self.env.observation_manager
        kept = {key: vars(manager)[key] for key in ("_group_obs_term_history_buffer", "_group_obs_term_delay_buffer")}
        vars(manager).update(copy.deepcopy(kept))
        try:
            return manager.compute(update_history=True)
        finally:
            vars(manager).update(kept)

    def reset_by(self, env_ids: Any = None, **kwargs: Any) -> Any:
        return env_ids

    def scene(self) -> Iterator[Gauge]:
        yield from super().scene()
        yield from self.commands()


def _merged(old: Any, new: Any, ids: torch.Tensor) -> Any:
    """The observations `old`, with the rows `ids` from `new`."""
    if isinstance(new, Mapping):
        return {key: _merged(old[key], part, ids) for key, part in new.items()}
    return old.index_copy(0, ids, new[ids])
