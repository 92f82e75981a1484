"""mjlab: `env = "mjlab:ID"`. `env_kwargs` are written into the task's env config."""

import importlib
from collections.abc import Iterator
from typing import Any

import torch

from ...task.settings import Task
from ..loading import env_arguments
from . import configure, register, require_known, require_package
from .base import XYZ, Read, TensorField, axis_names
from .isaaclab import CONTACT_TIMES, LabSim

_CONTACTS = {
    "found": ("the number of contacts", ""),
    "force": ("the contact force", "N"),
    **{f"current_{kind}": (what, "s") for kind, what in CONTACT_TIMES.items()},
}


def open_sim(task: Task, id: str, num_envs: int, device: torch.device) -> "MjlabSim":
    require_package("mjlab", task)
    registry = importlib.import_module("mjlab.tasks.registry")
    id = register(task, id)
    require_known(id, registry.list_tasks(), "mjlab")
    config = registry.load_env_cfg(id)
    # So that what is drawn once, such as terrain and masses, is the same in training and evaluation.
    config.seed = 0
    configure(config, env_arguments(task))
    config.scene.num_envs, config.auto_reset = num_envs, True
    return attach(task, importlib.import_module("mjlab.envs").ManagerBasedRlEnv(cfg=config, device=str(device)))


def attach(task: Task, env: Any) -> "MjlabSim":
    return MjlabSim(task, env)


class MjlabSim(LabSim):
    name, group = "mjlab", "actor"

    def restart(self, ids: torch.Tensor) -> Any:
        return self.own_reset(env_ids=ids)[0]

    def reader(self, owner: Any, attribute: str) -> Read:
        return lambda: getattr(owner.data, attribute)

    def local_position(self, owner: Any, attribute: str) -> Read:
        """Each env is a world of its own here, and an entity that no event moves to its origin stays at the centre."""
        roots = owner.data.root_link_pos_w
        unmoved = len(roots) > 1 and bool((roots == roots[0]).all())
        return self.reader(owner, attribute) if unmoved else super().local_position(owner, attribute)

    def scene(self) -> Iterator[TensorField]:
        scene = self.env.scene
        for name, entity in scene.entities.items():
            if entity is not scene.terrain:
                yield from self._entity(name, entity)
        for name, sensor in scene.sensors.items():
            yield from self._sensor(name, sensor)
        yield from self.commands()

    def _entity(self, name: str, entity: Any) -> Iterator[TensorField]:
        if not (entity.is_fixed_base and entity.is_articulated):
            yield from self.root(name, entity)
        if entity.is_articulated:
            yield from self.articulation(name, entity, "qfrc_actuator")
        if entity.site_names:
            sites = f"each site of {name} ({axis_names(entity.site_names)})"
            yield from self.poses(f"{name}_site", sites, entity, "site")

    def _sensor(self, name: str, sensor: Any) -> Iterator[TensorField]:
        """Contact sensors. One with several slots has that many entries for each of its elements."""
        names = getattr(sensor, "primary_names", ())
        for attribute, (what, unit) in _CONTACTS.items() if names else ():
            if (value := getattr(sensor.data, attribute)) is not None:
                each = [element for element in names for _ in range(value.shape[1] // len(names))]
                field, read = f"{name}_{attribute.removeprefix('current_')}", self.reader(sensor, attribute)
                if value.ndim == 2:
                    yield TensorField(field, f"{what}, from the sensor {name}", read, unit, each)
                else:
                    in_world = sensor.cfg.reduce == "netforce" or sensor.cfg.global_frame
                    axes = "world axes" if in_world else "the contact's axes, with its normal first"
                    about = f"{what}, in {axes}, from the sensor {name} ({axis_names(each)})"
                    yield TensorField(field, about, read, unit, XYZ)
