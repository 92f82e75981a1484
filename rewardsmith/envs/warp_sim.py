"""The `warp` adapter: the locomotion envs on MuJoCo Warp, on a GPU or on Warp's CPU device, as torch tensors."""

import math
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import mujoco
import mujoco_warp as mjw
import numpy as np
import torch
import warp as wp

from ..errors import InputError
from ..status import heartbeat
from ..task.settings import Task
from . import mujoco_batch
from .device import NumpyAdapter, require_device
from .locomotion import Motion, is_locomotion, rules_of
from .mujoco_batch import BAD_NUMBERS, BatchedMujocoBase, diverged
from .mujoco_fields import ON_FLOOR, MujocoFields, floors_of
from .sim import Reading, Stepped

# Each stage of a refresh, and the arrays that need it. A step leaves them all one substep behind.
_POSES = frozenset({"xpos", "xquat", "site_xpos", "subtree_com", "cvel", ON_FLOOR})
_VELOCITIES = frozenset({"subtree_com", "cvel"})
_CONTACTS = frozenset({ON_FLOOR})
_ARRAYS = ("qpos", "qvel", "ctrl", "qacc_warmstart", "cfrc_ext", "overflow", *(_POSES - _CONTACTS))

# MuJoCo too stops at these limits without a word.
_HARMLESS = mjw.OverflowType.ITERATIONS | mjw.OverflowType.LS_ITERATIONS
_BLOWN_UP = int(mjw.OverflowType.BADQACC)
# In m/s or rad/s. At huge speeds the solver gives up: it returns no acceleration, sets no flag, and the env coasts.
_MAX_SPEED = 1e4
# Long enough for each robot to land, and too short for rounding to grow to the tolerance in most envs.
_TRIAL_SECONDS, _TRIAL_ENVS, _TRIAL_TOLERANCE = 0.4, 8, 0.01


def why_not(task: Task, make_env: Callable[[], gym.Env]) -> str | None:
    with closing(make_env()) as env:
        inner: Any = env.unwrapped
        if not is_locomotion(inner):
            return "it knows only Hopper-v5, Walker2d-v5, HalfCheetah-v5 and Ant-v5"
        if inner.model.nsensor or inner.model.na:
            return "its model has sensors, or actuators with a state"
    # The rules are the batch adapter's, and on MuJoCo they can be tried against the env exactly.
    return mujoco_batch.why_not(task, make_env) or _trial(task, make_env)


def open_sim(task: Task, make_env: Callable[[], gym.Env], num_envs: int) -> NumpyAdapter:
    return NumpyAdapter(WarpSim(make_env(), num_envs, require_device(task.train.device)))


def _trial(task: Task, make_env: Callable[[], gym.Env]) -> str | None:
    """Play on this device and on MuJoCo alike. It also compiles the kernels, before several workers need them."""
    ours, theirs = open_sim(task, make_env, _TRIAL_ENVS), mujoco_batch.open_sim(task, make_env, _TRIAL_ENVS)
    seeds, steps = range(_TRIAL_ENVS), math.ceil(_TRIAL_SECONDS / ours.dt)
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, _TRIAL_ENVS, *(ours.action_space.shape or ())))
    played = []
    for sim in (ours, theirs):
        sim.reset(np.array(seeds), seeds)
        played.append([sim.step(rows).reading.obs["obs"] for rows in actions])
    error = np.median(np.abs(np.subtract(played[0], played[1])).max(axis=(0, 2)))
    return None if error < _TRIAL_TOLERANCE else f"in a trial its observations were {error:.2g} away from MuJoCo's"


class WarpSim(BatchedMujocoBase):
    """A `DeviceSim` for an env that `why_not` accepts. A seed gives the real env's start, rounded to float32."""

    name = "warp"

    def __init__(self, env: gym.Env, num_envs: int, device: torch.device) -> None:
        super().__init__(env, num_envs)
        self.device, self._model = device, self._env.model
        self._rules = rules = rules_of(self._env, torch)
        self._model_fields = MujocoFields(self._model)
        self.fields = self._model_fields.fields
        self._physics = Physics(self._model, num_envs, self._env.frame_skip, rules.uses_forces, device)
        arrays = self._physics.arrays
        self._now = Motion(arrays["qpos"], arrays["qvel"], arrays["cfrc_ext"] if rules.uses_forces else None)
        self._x = arrays["qpos"][:, 0] if rules.tracked is None else arrays["xpos"][:, rules.tracked, 0]
        self._last_x = self._x.clone()
        self._rest = torch.tensor([*self._env.init_qpos, *self._env.init_qvel], dtype=torch.float32, device=device)
        self._generator: torch.Generator | None = None
        self._never = torch.zeros(num_envs, dtype=torch.bool, device=device)

    def select(self, names: Collection[str]) -> None:
        self._model_fields.select(names)

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        drawn = np.hstack(self._rules.start(self._generators(ids, seeds)))
        starts = torch.tensor(drawn, dtype=torch.float32, device=self.device)
        qpos, qvel = starts.split([self._model.nq, self._model.nv], dim=1)
        rows = torch.tensor(ids, dtype=torch.int64, device=self.device)
        self._physics.place(rows, qpos, qvel)
        self._refresh_starts()
        self._last_x[rows] = self._x[rows]
        return self._start(qpos, qvel, rows)

    def use_masks(self, seed: int) -> bool:
        self._generator = torch.Generator(self.device).manual_seed(seed)
        self._physics.record(deterministic=False)
        return True

    def reset_where(self, mask: torch.Tensor) -> Reading:
        size = self.num_envs, len(self._rest)
        drawn = (draw(size, generator=self._generator, device=self.device) for draw in (torch.rand, torch.randn))
        qpos, qvel = (self._rest + self._rules.start_noise(*drawn)).split([self._model.nq, self._model.nv], dim=1)
        self._physics.place_where(mask, qpos, qvel)
        self._refresh_starts()
        self._last_x.copy_(torch.where(mask, self._x, self._last_x))
        return self._start(qpos, qvel, slice(None))

    def require_healthy(self) -> None:
        self._physics.check_health(None)

    def _refresh_starts(self) -> None:
        needs = self._model_fields.needs
        self._physics.refresh(needs if self._rules.tracked is None else {*needs, "xpos"})

    def _start(self, qpos: torch.Tensor, qvel: torch.Tensor, rows: torch.Tensor | slice) -> Reading:
        forces = qpos.new_zeros((len(qpos), self._model.nbody, 6)) if self._rules.uses_forces else None
        arrays = {need: self._physics.arrays[need][rows] for need in self._model_fields.needs}
        return Reading({"obs": self._rules.observe(Motion(qpos, qvel, forces))}, self._model_fields.views(arrays))

    def step(self, actions: torch.Tensor, live: np.ndarray | None = None) -> Stepped:
        """Every env is stepped: a graph has a fixed size."""
        self._require_shape(actions)
        self._physics.advance(actions)
        progress = self._x - self._last_x
        self._last_x.copy_(self._x)
        self._physics.refresh(self._model_fields.needs)
        reading = Reading({"obs": self._rules.observe(self._now)}, self._model_fields.views(self._physics.arrays))
        reward, terminated = self._rules.reward_and_termination(self._now, progress, actions)
        if self._generator is None:
            self._physics.check_health(live)  # Last, since it waits for the device.
        return Stepped(reading, reward, terminated, self._never)


class _Log:
    """Warp logs each of the dozens of modules that it compiles, which shows a slow first start to be alive."""

    def info(self, message: str) -> None:
        heartbeat()

    def warning(self, message: str, category: Any = None, stacklevel: int = 1) -> None:
        print(f"Warp: {message}", file=sys.stderr)  # Printed only if the worker dies.

    debug, error = info, warning


def init_warp(device: torch.device) -> Any:
    """Returns Warp's own handle for a device that torch can use."""
    wp.set_logger(_Log())
    wp.config.enable_backward = False  # Gradients would double the time to compile.
    wp.init()
    if device.type == "cpu" or (device.type == "cuda" and device.index < wp.get_cuda_device_count()):
        return wp.device_from_torch(device)
    built, driver = (
        ".".join(map(str, v or ["none"])) for v in (wp.get_cuda_toolkit_version(), wp.get_cuda_driver_version())
    )
    problem = f"Warp cannot use the device `{device}`: it was built for CUDA {built}, and the driver's CUDA is {driver}"
    remedy = "Its wheel on PyPI needs the driver R580 and a Turing GPU. For older ones, take `+cu12` from its GitHub"
    raise InputError("no-device", f"{problem}. {remedy}.")


class Graph:
    """The kernels that `work` launches, recorded once: a CUDA graph on a GPU, and Warp's own replay on the CPU."""

    def __init__(self, device: Any, work: Callable[[], None]) -> None:
        with wp.ScopedDevice(device), wp.ScopedCapture() as capture:
            work()
        self._graph = capture.graph
        self._stream = wp.stream_to_torch(device) if device.is_cuda else None

    def launch(self) -> None:
        """Run after what torch has queued and before what it queues next. The host does not wait for a GPU."""
        if self._stream is None:
            wp.capture_launch(self._graph)
            return
        current = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current)
        wp.capture_launch(self._graph)
        current.wait_stream(self._stream)


class Physics:
    """`arrays` are views of MjData's, by name, with a row for each env. A step is `substeps` of the model's."""

    def __init__(self, model: mujoco.MjModel, num_envs: int, substeps: int, forces: bool, device: torch.device) -> None:
        self._device = init_warp(device)
        with wp.ScopedDevice(self._device):
            self._model = _put_model(model)
            contacts, rows = buffer_sizes(model, self._model.nxn_geom_pair_filtered.shape[0])
            self._data = mjw.make_data(model, nworld=num_envs, nconmax=contacts, njmax=rows)
            self._is_floor = wp.array(np.isin(np.arange(model.ngeom), list(floors_of(model))), dtype=wp.bool)
            self._on_floor = wp.zeros((num_envs, model.ngeom), dtype=wp.bool)
            wp.synchronize_device()
        self.arrays = {
            name: wp.to_torch(getattr(self._data, name)) for name in _ARRAYS if name != "site_xpos" or model.nsite
        }
        self.arrays[ON_FLOOR] = wp.to_torch(self._on_floor)
        self._calls = *[mjw.step] * substeps, *[mjw.rne_postconstraint] * forces, _check_speeds
        self.record(deterministic=True)

    def record(self, deterministic: bool) -> None:
        """Make the graphs. A `deterministic` episode can be replayed, but does without the fused solver.

        Otherwise a GPU orders contacts and sums as its threads happen to finish.
        """
        self._model.opt.deterministic = deterministic
        self._step = self._graph(*self._calls)
        self._stages = {
            _POSES: self._graph(mjw.kinematics),
            _VELOCITIES: self._graph(mjw.com_pos, mjw.com_vel),
            _CONTACTS: self._graph(mjw.collision, self._find_on_floor),
        }

    def place(self, rows: torch.Tensor, qpos: torch.Tensor, qvel: torch.Tensor) -> None:
        """Start the envs `rows` anew. These arrays are all of the past that bears on a step."""
        self.arrays["qpos"][rows], self.arrays["qvel"][rows] = qpos, qvel
        for name in ("qacc_warmstart", "overflow"):
            self.arrays[name].index_fill_(0, rows, 0)

    def place_where(self, mask: torch.Tensor, qpos: torch.Tensor, qvel: torch.Tensor) -> None:
        """As `place`, with a row for every env. What `check_health` has yet to see stays flagged."""
        for name, start in (("qpos", qpos), ("qvel", qvel), ("qacc_warmstart", 0.0)):
            self.arrays[name].copy_(torch.where(mask[:, None], start, self.arrays[name]))

    def advance(self, actions: torch.Tensor) -> None:
        # An env that has gone NaN never converges, and would keep the whole batch in the solver.
        self.arrays["ctrl"].copy_(actions.nan_to_num())
        self._step.launch()

    def refresh(self, needs: Collection[str]) -> None:
        """Bring the derived arrays `needs` up to date. No later step depends on this."""
        for served, stage in self._stages.items():
            if not served.isdisjoint(needs):
                stage.launch()

    def check_health(self, live: np.ndarray | None) -> None:
        """Raise if an env in the mask `live` has blown up or lost a contact since it was placed."""
        flags = self.arrays["overflow"].cpu().numpy()
        found = mjw.OverflowType(int(np.bitwise_or.reduce(flags if live is None else flags[live]))) & ~_HARMLESS
        if found & _BLOWN_UP:
            raise diverged(BAD_NUMBERS)
        if found:
            lost = f"MuJoCo Warp ran out of room for contacts or constraints ({found.name}), so its physics is wrong"
            raise InputError("env-error", f"{lost}. Use --sim batch for this model.")

    def _graph(self, *calls: Callable[[Any, Any], None]) -> Graph:
        def work() -> None:
            for call in calls:
                call(self._model, self._data)

        return Graph(self._device, work)

    def _find_on_floor(self, _: Any, data: Any) -> None:
        self._on_floor.zero_()
        contact = data.contact
        inputs = [data.nacon, contact.worldid, contact.geom, contact.dist, contact.includemargin, self._is_floor]
        wp.launch(_mark_on_floor, data.naconmax, inputs, [self._on_floor])


def buffer_sizes(model: mujoco.MjModel, pairs: int) -> tuple[int, int]:
    """The contacts and constraint rows of an env whose `pairs` of geoms all touch, at both ends of their capsules.

    The envs share one buffer of contacts. With room for the worst, none can crowd out another's.
    """
    contacts = 2 * pairs
    edges = max(2 * (int(model.geom_condim.max()) - 1), 1)
    return contacts, contacts * edges + int(model.jnt_limited.sum() + np.count_nonzero(model.dof_frictionloss))


def _put_model(model: mujoco.MjModel) -> Any:
    try:
        put = mjw.put_model(model)
    except (NotImplementedError, ValueError) as error:
        raise InputError("bad-task", f"MuJoCo Warp cannot run this model: {error} Use --sim batch.") from None
    put.opt.warn_overflow = False  # Kernels would print. `check_health` reads the same flags.
    return put


def _check_speeds(_: Any, data: Any) -> None:
    wp.launch(_flag_speeds, data.qvel.shape, [data.qvel], [data.overflow])


@wp.kernel
def _flag_speeds(qvel: wp.array2d[float], flags: wp.array[int]) -> None:
    world, dof = wp.tid()
    if not wp.abs(qvel[world, dof]) <= _MAX_SPEED:
        wp.atomic_or(flags, world, _BLOWN_UP)


@wp.kernel
def _mark_on_floor(
    count: wp.array[int],
    world: wp.array[int],
    geoms: wp.array[wp.vec2i],
    distance: wp.array[float],
    margin: wp.array[float],
    is_floor: wp.array[wp.bool],
    on_floor: wp.array2d[wp.bool],
) -> None:
    at = wp.tid()
    if at < count[0] and distance[at] < margin[at]:
        first, second = geoms[at][0], geoms[at][1]
        if is_floor[first]:
            on_floor[world[at], second] = True
        elif is_floor[second]:
            on_floor[world[at], first] = True
