"""The fields of a ManiSkill env. Each looks its object up afresh: some tasks rebuild the scene at every reset."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import torch

from .scene import RESERVED, WXYZ, XYZ, Gauge, Read, claim, gauge, joints, motion, pose, rows

Find = Callable[[], Any]
Table = Callable[[], Mapping[str, Any]]

_PLACE, _SPEED = ("pose.p", "pose.q"), ("linear_velocity", "angular_velocity")
_POSE = (*XYZ, *(f"q{axis}" for axis in WXYZ))
_VERDICTS = {"success": "the task's own test of success", "fail": "the task's own test of failure, which ends episodes"}


def scene_of(env: Any, info: Table, observed: Table) -> Iterator[Gauge]:
    """`info` gives what the task's `evaluate` last returned, and `observed` its own part of the observation."""
    taken = set(RESERVED)
    for field, read in (*_verdicts(env, info), *_robot(env), *_objects(env), *_observed(env, observed)):
        yield gauge(claim(field.name, taken), field.about, read, field.unit, field.labels)


def _readers(find: Find, *paths: str) -> list[Read]:
    return [partial(lambda get: get(find()), attrgetter(path)) for path in paths]


def _robot(env: Any) -> Iterator[Gauge]:
    if hasattr(env.agent, "tcp_pose") or hasattr(env.agent, "tcp"):
        tool = "agent.tcp_pose" if hasattr(env.agent, "tcp_pose") else "agent.tcp.pose"
        yield from pose("tcp", "the robot's tool centre point", *_readers(lambda: env, f"{tool}.p", f"{tool}.q"))
    yield from _articulation("robot", lambda: env.agent.robot)


def _objects(env: Any) -> Iterator[Gauge]:
    def find(kind: str, name: str) -> Any:
        return getattr(env.scene.state_dict_registry, kind)[name]

    # A task may build an object in only some envs of a batch.
    for name, actor in env.scene.state_dict_registry.actors.items():
        if actor.px_body_type != "static" and len(actor.pose.p) == env.num_envs:
            yield from _actor(name, partial(find, "actors", name), env)
    for name, articulation in env.scene.state_dict_registry.articulations.items():
        if articulation is not env.agent.robot and len(articulation.qpos) == env.num_envs:
            yield from _articulation(name, partial(find, "articulations", name))


def _actor(name: str, find: Find, env: Any) -> Iterator[Gauge]:
    if find().px_body_type != "dynamic":
        yield from pose(name, f"{name}, which nothing can push", *_readers(find, *_PLACE))
        return
    yield from pose(name, name, *_readers(find, *_PLACE))
    yield from motion(name, name, *_readers(find, *_SPEED))
    about = f"the sum of the contact forces on {name}, in world axes"
    yield gauge(f"{name}_contact_force", about, lambda: find().get_net_contact_forces(), "N", XYZ)
    with suppress(NotImplementedError):
        env.agent.is_grasping(find())
        yield gauge(f"{name}_grasped", f"the robot is grasping {name}", lambda: env.agent.is_grasping(find()))


def _articulation(name: str, find: Find) -> Iterator[Gauge]:
    def of_links(path: str) -> Read:
        return lambda: torch.stack([attrgetter(path)(link) for link in find().links], dim=1)

    # One that is merged from unlike models lists neither its joints nor its links.
    whole = find()
    if whole.max_dof:
        yield from joints(name, [joint.name for joint in whole.active_joints or ()], *_readers(find, "qpos", "qvel"))
    if whole.links:
        links = f"each link of {name} ({rows([link.name for link in whole.links])})"
        yield from pose(f"{name}_link", links, *map(of_links, _PLACE))
        yield from motion(f"{name}_link", f"each link of {name}, in the same order", *map(of_links, _SPEED))
    else:
        yield from pose(name, f"the root of {name}", *_readers(find, *_PLACE))


def _verdicts(env: Any, info: Table) -> Iterator[Gauge]:
    for key, read in _entries(env, info):
        if key in _VERDICTS:
            yield gauge(f"task_{key}", _VERDICTS[key], read)
        elif key != "elapsed_steps":
            yield gauge(key, f"`{key}` from the task's `evaluate()`", read)


def _observed(env: Any, observed: Table) -> Iterator[Gauge]:
    for key, read in _entries(env, observed):
        labels = _POSE if "pose" in key and read().shape[1:] == (len(_POSE),) else ()
        yield gauge(f"obs_{key}", f"`{key}` in the task's observation", read, labels=labels)


def _entries(env: Any, table: Table) -> Iterator[tuple[str, Read]]:
    for key, value in table().items():
        if isinstance(value, torch.Tensor) and value.shape[:1] == (env.num_envs,):
            yield key, partial(lambda key: table()[key], key)
