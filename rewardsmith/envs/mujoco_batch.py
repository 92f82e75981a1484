"""The `batch` adapter: every copy of a known MuJoCo env in one `mujoco.batch`, equal to the real env step for step.

It knows Gymnasium's locomotion envs, and through `metaworld_batch` the bundled Meta-World tasks.
"""

import copy
import hashlib
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.utils.seeding import np_random

from ..errors import InputError
from ..task.settings import Task
from . import supersedes
from .env_checks import why_unequal
from .from_fields import info_key
from .locomotion import Motion, is_locomotion, rules_of
from .mujoco_fields import BAD_STATE, ON_FLOOR, MujocoFields, Scratch, silence_warnings
from .sim import Arrays, Reading, Sim, Stepped
from .wrappers import custom_wrappers, layers, time_limit

BAD_NUMBERS = "MuJoCo found a position, velocity or acceleration that is huge or not a number"
# The mjtStage that makes each derived array current. None is needed for the state itself.
STAGES = {"xpos": 1, "xquat": 1, "site_xpos": 1, "subtree_com": 1, "cvel": 2, "sensordata": 3}
_SAWYER_FILE = Path(__file__).parent / "tasks" / "sawyer.py"


def why_not(task: Task, make_env: Callable[[], gym.Env]) -> str | None:
    if importlib.util.find_spec("mujoco.batch") is None:
        return f"MuJoCo {mujoco.__version__} has no mujoco.batch"
    silence_warnings()
    with closing(make_env()) as env:
        if reason := _unknown_part(env) or _unread_field(task, env):
            return reason
        with closing(make_env()) as other:
            reason = _unknown_part(other) or _difference(env.unwrapped, other.unwrapped)
            return reason or why_unequal(lambda: open_sim(task, lambda: other, 1), env)


def open_sim(task: Task, make_env: Callable[[], gym.Env], num_envs: int) -> Sim:
    env = make_env()
    if is_locomotion(env.unwrapped):
        return LocomotionSim(env, num_envs)
    from .metaworld_batch import MetaWorldSim  # It builds on this module.

    return MetaWorldSim(task, env, num_envs)


def has_batched_copy(unwrapped: Any) -> bool:
    return is_locomotion(unwrapped) or _is_sawyer(unwrapped)


def _is_sawyer(env: Any) -> bool:
    """Whether `env` is the bundled one. A task's files are loaded afresh, so only their text tells an edited copy."""
    file = getattr(sys.modules.get(type(env).__module__), "__file__", None)
    if type(env).__name__ != "Sawyer" or file is None:
        return False
    text = Path(file).read_bytes()
    return text == _SAWYER_FILE.read_bytes() or supersedes(_SAWYER_FILE, hashlib.sha256(text).hexdigest())


def _unread_field(task: Task, env: gym.Env) -> str | None:
    from .metaworld_batch import info_keys

    known = info_keys(env.unwrapped) if _is_sawyer(env.unwrapped) else []
    if any(spec.source and (spec.max_items or info_key(spec.source) not in known) for spec in task.fields.values()):
        return "a field uses `from`, which reads a real env"
    return None


def _unknown_part(env: gym.Env) -> str | None:
    if not has_batched_copy(env.unwrapped):
        return f"there is no batched copy of {type(env.unwrapped).__name__}"
    if wrappers := list(custom_wrappers(env).values()):
        return f"the wrapper {type(wrappers[-1]).__name__} may change the env"
    for layer in layers(env):
        for name in vars(layer):
            if callable(getattr(type(layer), name, None)):
                return f"the method `{name}` was replaced on the instance"
    return "the env draws every step on screen" if env.unwrapped.render_mode == "human" else None


def _difference(first: Any, second: Any) -> str | None:
    """What sets two unwrapped instances apart. A batch copies just one."""
    if not is_locomotion(first):
        return None if _is_sawyer(second) and first.name == second.name else "its instances are different tasks"
    if type(first) is not type(second) or _model_bytes(first.model) != _model_bytes(second.model):
        return "its instances have different models"
    return rules_of(first).why_not(second)


def _model_bytes(model: mujoco.MjModel) -> bytes:
    buffer = np.zeros(mujoco.mj_sizeModel(model), dtype=np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return buffer.tobytes()


class BatchedMujocoBase:
    """The description of `num_envs` copies of a MuJoCo env, and a random generator for each. It closes `env`."""

    def __init__(self, env: gym.Env, num_envs: int) -> None:
        silence_warnings()
        self._env: Any = env.unwrapped
        self.num_envs, self.dt, self.time_limit = num_envs, float(env.get_wrapper_attr("dt")), time_limit(env)
        self.observation_space: gym.Space = env.observation_space
        self.action_space: gym.Space = env.action_space
        # A factory may have seeded its env already.
        self._rngs: dict[int, np.random.Generator] = defaultdict(
            lambda: copy.deepcopy(self._env._np_random) or np_random()[0]
        )

    def close(self) -> None:
        self._env.close()

    def _generators(self, ids: np.ndarray, seeds: Sequence[int] | None) -> list[np.random.Generator]:
        """Those of the envs `ids`, as their `reset` would leave them after seeding."""
        if seeds is not None:
            for index, seed in zip(ids, seeds, strict=True):
                self._rngs[index] = np_random(int(seed))[0]
        return [self._rngs[index] for index in ids]

    def _require_shape(self, actions: Any) -> None:
        if actions.shape != (wanted := (self.num_envs, *self._env.action_space.shape)):
            raise ValueError(f"Got actions of shape {tuple(actions.shape)}, not {wanted}.")


def diverged(detail: str) -> InputError:
    remedy = "Check the env's options and model: large reset noise or a long timestep can cause this."
    return InputError("diverged", f"The simulation diverged: {detail}. {remedy}")


def new_batch(model: mujoco.MjModel, num_envs: int, persistent: bool = False) -> Any:
    from mujoco.batch import Batch  # Older releases of MuJoCo lack it.

    return Batch(model, num_envs, nthread=1, persistent=persistent)


@contextmanager
def checked(batch: Any, ids: np.ndarray | None) -> Iterator[None]:
    """Raise if MuJoCo fails within it, or has found a bad state in the envs `ids`. None is all."""
    try:
        yield
    except mujoco.batch.SimulationError as error:
        raise diverged(str(error)) from None
    if batch.warning[slice(None) if ids is None else ids, BAD_STATE, 1].any():
        raise diverged(BAD_NUMBERS)


class LocomotionSim(BatchedMujocoBase):
    """A `Sim` for a locomotion env that `why_not` accepts."""

    name = "batch"

    def __init__(self, env: gym.Env, num_envs: int) -> None:
        super().__init__(env, num_envs)
        self._model, self._rules = model, rules = self._env.model, rules_of(self._env)
        self._model_fields = MujocoFields(model)
        self.fields = self._model_fields.fields
        # Only a persistent batch keeps the contacts that forces are worked out from.
        self._batch = batch = new_batch(model, num_envs, persistent=rules.uses_forces)
        self._blank = batch.state[0].copy()
        forces = np.zeros((num_envs, model.nbody, 6)) if rules.uses_forces else None
        self._now, self._ctrl = Motion(batch.bind("qpos"), batch.bind("qvel"), forces), batch.bind("ctrl")
        self._x = self._now.qpos[:, 0] if rules.tracked is None else batch.bind("xpos")[:, rules.tracked, 0]
        self._last_x = np.zeros(num_envs)
        self._scratch = Scratch(model)
        self._data = mujoco.MjData(model) if rules.uses_forces else None
        self._everyone = np.arange(num_envs)
        self.select(())

    def select(self, names: Collection[str]) -> None:
        self._model_fields.select(names)
        needs = self._model_fields.needs
        self._bound = {need: self._batch.bind(need) for need in needs - {ON_FLOOR}}
        self._stage = max((STAGES.get(need, 0) for need in needs), default=0)
        # Where positions are refreshed anyway, their contact count spares the envs in mid-air a second look.
        self._contact_counts = self._batch.bind("ncon") if ON_FLOOR in needs and self._stage else None
        posed = ("qpos", "mocap_pos", "mocap_quat") if self._model.nmocap else ("qpos",)
        self._poses = [(getattr(self._scratch.data, name), self._batch.bind(name)) for name in posed]

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        qpos, qvel = self._rules.start(self._generators(ids, seeds))
        with checked(self._batch, ids[:0]):  # A bad start is reported by the first step.
            self._place(ids, qpos, qvel)
        forces = np.zeros((len(ids), self._model.nbody, 6)) if self._rules.uses_forces else None
        obs = self._rules.observe(Motion(qpos, qvel, forces))
        arrays = {need: rows[ids] for need, rows in self._bound.items()}
        if ON_FLOOR in self._model_fields.needs:
            arrays[ON_FLOOR] = self._on_floor(ids)[ids]
        return Reading({"obs": obs}, self._model_fields.compute(arrays))

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        self._require_shape(actions)
        ids = None if live is None or live.all() else np.flatnonzero(live)
        self._ctrl[:] = actions
        with checked(self._batch, ids):
            progress = self._advance(ids)
        reward, terminated = self._rules.reward_and_termination(self._now, progress, actions)
        arrays: Arrays = self._bound
        if ON_FLOOR in self._model_fields.needs:
            arrays = {**arrays, ON_FLOOR: self._on_floor(self._everyone if ids is None else ids)}
        reading = Reading({"obs": self._rules.observe(self._now)}, self._model_fields.compute(arrays))
        return Stepped(reading, reward, terminated, np.zeros(self.num_envs, dtype=bool))

    def _place(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> None:
        # A state row is all that a simulation remembers, and writing one is far quicker than `Batch.reset`.
        self._batch.state[ids] = self._blank
        self._batch.warning[ids] = 0
        self._now.qpos[ids], self._now.qvel[ids] = qpos, qvel
        if stage := max(self._stage, 0 if self._rules.tracked is None else STAGES["xpos"]):
            self._batch.forward(ids, stage)
        self._last_x[ids] = self._x[ids]

    def _advance(self, ids: np.ndarray | None) -> np.ndarray:
        """Run the physics and return how far each env went along x."""
        # A tracked body and the forces are read before the refresh. Otherwise the step does both in one call.
        late = 0 if self._rules.tracked is None else self._stage
        self._batch.step(ids, self._env.frame_skip, self._stage - late)
        progress = self._x - self._last_x
        rows = slice(None) if ids is None else ids
        self._last_x[rows] = self._x[rows]
        if self._data is not None:
            for index in self._everyone[rows].tolist():
                mujoco.mj_rnePostConstraint(self._model, self._batch.get_data(index, self._data))
                self._now.forces[index] = self._data.cfrc_ext
        if late:
            self._batch.forward(ids, late)
        return progress

    def _on_floor(self, ids: np.ndarray) -> np.ndarray:
        """Flags for every env, worked out for `ids`. A batch does not show its contacts, so they are found again."""
        flags = np.zeros((self.num_envs, self._model.ngeom), dtype=bool)
        if self._contact_counts is not None:
            ids = ids[self._contact_counts[ids] > 0]
        for index in ids.tolist():
            for target, rows in self._poses:
                target[:] = rows[index]
            self._scratch.refresh(self._model, (ON_FLOOR,))
            self._scratch.mark_on_floor(flags, index)
        return flags
