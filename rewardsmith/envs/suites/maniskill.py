"""ManiSkill: `env = "maniskill:ID"`. `env_kwargs` go to the env's constructor."""

import importlib
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ...errors import EnvLoadError, InputError
from ...task.field import identifier
from ...task.settings import Task
from ..device import DeviceSim
from ..loading import blame, env_arguments
from ..sim import Reading, Stepped
from . import register, require_known, require_package
from .base import RESERVED, WXYZ, XYZ, HookedSim, Read, TensorField, axis_names, joints, motion, pose, unique_name

Find = Callable[[], Any]
Table = Callable[[], Mapping[str, Any]]

_POSE_PATHS, _VELOCITY_PATHS = ("pose.p", "pose.q"), ("linear_velocity", "angular_velocity")
_POSE_LABELS = (*XYZ, *(f"q{axis}" for axis in WXYZ))
_VERDICTS = {"success": "the task's own test of success", "fail": "the task's own test of failure, which ends episodes"}
# On the CPU each env is a scene of its own, and so many take minutes to build.
_MOST_CPU_ENVS = 1024
_SET_ELSEWHERE = {"num_envs": "`train.envs`", "sim_backend": "--device", "max_episode_steps": "`horizon`"}


def open_sim(task: Task, id: str, num_envs: int, device: torch.device) -> DeviceSim:
    if key := min(task.env_kwargs.keys() & _SET_ELSEWHERE.keys(), default=None):
        raise InputError("bad-task", f"`env_kwargs.{key}` follows from {_SET_ELSEWHERE[key]}. Set that instead.")
    if device.type != "cuda" and num_envs > _MOST_CPU_ENVS:
        message = f"ManiSkill runs {_MOST_CPU_ENVS} envs at most on the CPU, not {num_envs}."
        raise InputError("bad-task", f"{message} Lower `train.envs`, or use --device cuda.")
    require_package("mani_skill", task)
    specs, id = _specs(), register(task, id)
    require_known(id, specs, "maniskill")
    if task.env_kwargs.get("render_backend", "none") == "none":
        do_without_vulkan()
    if device.type != "cpu":
        return _make(task, id, num_envs, str(device))
    sims = [_make(task, id, 1, "cpu") for _ in range(num_envs)]
    return SerialSim(sims) if num_envs > 1 else sims[0]


def _make(task: Task, id: str, num_envs: int, backend: str) -> "ManiSkillSim":
    settings = {"obs_mode": "state", "render_backend": "none", **env_arguments(task)}
    try:
        return attach(task, _specs()[id].make(**settings, num_envs=num_envs, sim_backend=backend))
    except (EOFError, SystemExit):  # It asks on the terminal whether to download, or gives up.
        remedy = f"Fetch those of the task or its robot: {sys.executable} -m mani_skill.utils.download_asset ID"
        raise InputError("missing-file", f"`{task.env}` needs assets that are not here. {remedy}") from None
    except (AttributeError, RuntimeError) as error:
        drawn = 'This task needs a renderer: a GPU with Vulkan, and `render_backend = "gpu"` under [env_kwargs].'
        raise blame(
            "env-error", f"Making the env `{task.env}`", error, drawn * ("render" in str(error)), kind=EnvLoadError
        ) from None


def attach(task: Task, env: Any) -> "ManiSkillSim":
    return ManiSkillSim(task, env)


def _specs() -> Mapping[str, Any]:
    return importlib.import_module("mani_skill.utils.registration").REGISTERED_ENVS


class ManiSkillSim(HookedSim):
    """The task's `fail` ends an episode. Its `success` does not, or any reward above zero would pay for avoiding it."""

    name, resets_itself = "maniskill", False

    def __init__(self, task: Task, env: Any) -> None:
        actions = getattr(env, "single_action_space", None)
        if not isinstance(actions, gym.spaces.Box):
            raise InputError("unsupported-env", f"`{task.env}` has no robot, or several. One policy drives one robot.")
        if env.obs_mode != "state":
            raise InputError("unsupported-env", f"`{task.env}` observes `{env.obs_mode}`. Only `state` is supported.")
        # These are kept as the env works them out: `evaluate` can be slow, and in some tasks it counts its calls.
        self._latest: dict[str, Any] = {}
        for method in ("get_info", "_get_obs_extra"):
            setattr(env, method, self._recording(method, getattr(env, method)))
        limit = task.horizon or _specs()[task.env.rpartition(":")[2].strip()].max_episode_steps
        super().__init__(task, env, actions, env.control_timestep, limit)

    def reward_method(self) -> tuple[Any, str]:
        return self.env, "get_reward"

    def restart(self, ids: torch.Tensor) -> Any:
        # A seed also sets the env's NumPy generators, and replaces those of every env in the batch.
        seed = int(torch.randint(2**31, ())) if len(ids) == self.num_envs else None
        return self.own_reset(seed=seed, options={"env_idx": ids})[0]

    def envs_reset_by(self, seed: Any = None, options: Mapping[str, Any] | None = None) -> Any:
        return (options or {}).get("env_idx")

    def policy_input(self, obs: torch.Tensor) -> torch.Tensor:
        return obs.float()

    def scope(self) -> Mapping[str, Any]:
        return {"env": self.env, "info": self._latest["get_info"]}

    def scene(self) -> Iterator[TensorField]:
        env, taken = self.env, set(RESERVED)
        verdicts = _verdicts(env, lambda: self._latest["get_info"])
        observed = _observed(env, lambda: self._latest.get("_get_obs_extra", {}))
        for found in (*verdicts, *_robot(env), *_objects(env), *observed):
            yield found._replace(name=unique_name(identifier(found.name), taken))

    def step(self, actions: torch.Tensor, live: np.ndarray | None = None) -> Stepped:
        stepped = super().step(actions, live)
        failed = torch.as_tensor(self.extras.get("fail", False), device=self.device).expand(self.num_envs)
        return stepped._replace(native_reward=stepped.native_reward.float(), terminated=failed)

    def _recording(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def record(*args: Any, **kwargs: Any) -> Any:
            self._latest[name] = method(*args, **kwargs)
            return self._latest[name]

        return record


class SerialSim:
    """Simulators of one env each as one `DeviceSim`: ManiSkill's CPU backend has no batches."""

    def __init__(self, sims: Sequence[ManiSkillSim]) -> None:
        self._sims, self.num_envs, first = sims, len(sims), sims[0]
        self.name, self.device, self.fields, self.dt = first.name, first.device, first.fields, first.dt
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.time_limit = first.time_limit
        # Or envs that are never given seeds would all play the same episodes.
        self.reset(np.arange(self.num_envs), range(self.num_envs))

    @property
    def env(self) -> Any:
        raise AttributeError("ManiSkill's CPU backend has no batches. Ask for one env, or for the device `cuda`.")

    def select(self, names: Collection[str]) -> None:
        for sim in self._sims:
            sim.select(names)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        only = np.arange(1)
        return _joined(
            [self._sims[env].reset(only, None if seeds is None else [seeds[at]]) for at, env in enumerate(ids)]
        )

    def step(self, actions: torch.Tensor, live: np.ndarray | None = None) -> Stepped:
        ids = range(self.num_envs) if live is None or not live.any() else np.flatnonzero(live).tolist()
        stepped = {env: self._sims[env].step(actions[env : env + 1]) for env in ids}
        readings, *ends = zip(*(stepped.get(env, stepped[ids[0]]) for env in range(self.num_envs)), strict=True)
        return Stepped(_joined(readings), *map(torch.cat, ends))

    def close(self) -> None:
        with ExitStack() as stack:
            for sim in self._sims:
                stack.callback(sim.close)


def _joined(parts: Sequence[Reading]) -> Reading:
    values = {name: torch.cat([part.values[name] for part in parts]) for name in parts[0].values}
    return Reading({"obs": torch.cat([part.obs["obs"] for part in parts])}, values)


def _readers(find: Find, *paths: str) -> list[Read]:
    return [partial(lambda get: get(find()), attrgetter(path)) for path in paths]


def _robot(env: Any) -> Iterator[TensorField]:
    if hasattr(env.agent, "tcp_pose") or hasattr(env.agent, "tcp"):
        tool = "agent.tcp_pose" if hasattr(env.agent, "tcp_pose") else "agent.tcp.pose"
        yield from pose("tcp", "the robot's tool centre point", *_readers(lambda: env, f"{tool}.p", f"{tool}.q"))
    yield from _articulation("robot", lambda: env.agent.robot)


def _objects(env: Any) -> Iterator[TensorField]:
    def find(kind: str, name: str) -> Any:
        return getattr(env.scene.state_dict_registry, kind)[name]

    # A task may build an object in only some envs of a batch.
    for name, actor in env.scene.state_dict_registry.actors.items():
        if actor.px_body_type != "static" and len(actor.pose.p) == env.num_envs:
            yield from _actor(name, partial(find, "actors", name), env)
    for name, articulation in env.scene.state_dict_registry.articulations.items():
        if articulation is not env.agent.robot and len(articulation.qpos) == env.num_envs:
            yield from _articulation(name, partial(find, "articulations", name))


def _actor(name: str, find: Find, env: Any) -> Iterator[TensorField]:
    if find().px_body_type != "dynamic":
        yield from pose(name, f"{name}, which nothing can push", *_readers(find, *_POSE_PATHS))
        return
    yield from pose(name, name, *_readers(find, *_POSE_PATHS))
    yield from motion(name, name, *_readers(find, *_VELOCITY_PATHS))
    about = f"the sum of the contact forces on {name}, in world axes"
    yield TensorField(f"{name}_contact_force", about, lambda: find().get_net_contact_forces(), "N", XYZ)
    with suppress(NotImplementedError):
        env.agent.is_grasping(find())
        yield TensorField(f"{name}_grasped", f"the robot is grasping {name}", lambda: env.agent.is_grasping(find()))


def _articulation(name: str, find: Find) -> Iterator[TensorField]:
    def of_links(path: str) -> Read:
        return lambda: torch.stack([attrgetter(path)(link) for link in find().links], dim=1)

    # One that is merged from unlike models lists neither its joints nor its links.
    whole = find()
    if whole.max_dof:
        yield from joints(name, [joint.name for joint in whole.active_joints or ()], *_readers(find, "qpos", "qvel"))
    if whole.links:
        links = f"each link of {name} ({axis_names([link.name for link in whole.links])})"
        yield from pose(f"{name}_link", links, *map(of_links, _POSE_PATHS))
        yield from motion(f"{name}_link", f"each link of {name}, in the same order", *map(of_links, _VELOCITY_PATHS))
    else:
        yield from pose(name, f"the root of {name}", *_readers(find, *_POSE_PATHS))


def _verdicts(env: Any, info: Table) -> Iterator[TensorField]:
    for key, read in _entries(env, info):
        if key in _VERDICTS:
            yield TensorField(f"task_{key}", _VERDICTS[key], read)
        elif key != "elapsed_steps":
            yield TensorField(key, f"`{key}` from the task's `evaluate()`", read)


def _observed(env: Any, observed: Table) -> Iterator[TensorField]:
    for key, read in _entries(env, observed):
        labels = _POSE_LABELS if "pose" in key and read().shape[1:] == (len(_POSE_LABELS),) else ()
        yield TensorField(f"obs_{key}", f"`{key}` in the task's observation", read, labels=labels)


def _entries(env: Any, table: Table) -> Iterator[tuple[str, Read]]:
    for key, value in table().items():
        if isinstance(value, torch.Tensor) and value.shape[:1] == (env.num_envs,):
            yield key, partial(lambda key: table()[key], key)


class _DummyMaterial:
    """A material or texture that nothing will draw."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        vars(self).update(settings)

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith("set_"):
            raise AttributeError(name)
        return lambda *args: None


def do_without_vulkan() -> None:
    """Tasks make materials even with rendering off, and SAPIEN makes none without a Vulkan device."""
    with suppress(RuntimeError):
        importlib.import_module("sapien.render").RenderMaterial()
        return
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("sapien", "mani_skill"):
            for kind in vars(module).keys() & {"RenderMaterial", "RenderTexture2D"}:
                setattr(module, kind, _DummyMaterial)
