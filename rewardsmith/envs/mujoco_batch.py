"""The fast adapter: every copy of a known MuJoCo env in one `mujoco.batch`, equal to the real env step for step."""

import importlib.util
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ..errors import InputError
from ..task.settings import Task
from .locomotion import BAD_NUMBERS, Motion, StandIn, diverged, rules_of
from .metaworld_batch import MetaWorldSim, is_sawyer
from .mujoco_fields import BAD_STATE, ON_FLOOR, Scratch, silence_warnings
from .sim import Arrays, Reading, Sim, Stepped
from .wrappers import layers, time_limit

_HARMLESS_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
_TRIAL_STEPS = 20

# The mjtStage that makes each derived array current. None is needed for the state itself.
_STAGES = {"xpos": 1, "xquat": 1, "site_xpos": 1, "subtree_com": 1, "cvel": 2, "sensordata": 3}


class BatchSim(StandIn):
    """A `Sim` for a locomotion env that `why_not` accepts."""

    name = "batch"

    def __init__(self, make_env: Callable[[], gym.Env], num_envs: int) -> None:
        from mujoco.batch import Batch, SimulationError  # Older releases of MuJoCo lack them.

        super().__init__(make_env, num_envs, np)
        model, rules = self._model, self._rules
        # Only a persistent batch keeps the contacts that forces are worked out from.
        self._batch = batch = Batch(model, num_envs, nthread=1, persistent=rules.uses_forces)
        self._failure, self._blank = SimulationError, batch.state[0].copy()
        self._bad_state_counts = batch.warning[:, BAD_STATE, 1]
        forces = np.zeros((num_envs, model.nbody, 6)) if rules.uses_forces else None
        self._now, self._ctrl = Motion(batch.bind("qpos"), batch.bind("qvel"), forces), batch.bind("ctrl")
        self._x = self._now.qpos[:, 0] if rules.tracked is None else batch.bind("xpos")[:, rules.tracked, 0]
        self._last_x = np.zeros(num_envs)
        self._scratch = Scratch(model)
        self._data = mujoco.MjData(model) if rules.uses_forces else None
        self._everyone = np.arange(num_envs)
        self.select(())

    def select(self, names: Collection[str]) -> None:
        self._maths.select(names)
        needs = self._maths.needs
        self._bound = {need: self._batch.bind(need) for need in needs - {ON_FLOOR}}
        self._stage = max((_STAGES.get(need, 0) for need in needs), default=0)
        # Where positions are refreshed anyway, their contact count spares the envs in mid-air a second look.
        self._contact_counts = self._batch.bind("ncon") if ON_FLOOR in needs and self._stage else None
        posed = ("qpos", "mocap_pos", "mocap_quat") if self._model.nmocap else ("qpos",)
        self._poses = [(getattr(self._scratch.data, name), self._batch.bind(name)) for name in posed]

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        qpos, qvel = self._starts(ids, seeds)
        try:
            self._place(ids, qpos, qvel)
        except self._failure as error:
            raise diverged(str(error)) from None
        forces = np.zeros((len(ids), self._model.nbody, 6)) if self._rules.uses_forces else None
        obs = self._rules.observe(Motion(qpos, qvel, forces))
        arrays = {need: rows[ids] for need, rows in self._bound.items()}
        if ON_FLOOR in self._maths.needs:
            arrays[ON_FLOOR] = self._on_floor(ids)[ids]
        return Reading({"obs": obs}, self._maths.compute(arrays))

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        self._require_shape(actions)
        ids = None if live is None or live.all() else np.flatnonzero(live)
        self._ctrl[:] = actions
        try:
            moved = self._advance(ids)
        except self._failure as error:
            raise diverged(str(error)) from None
        if (self._bad_state_counts if ids is None else self._bad_state_counts[ids]).any():
            raise diverged(BAD_NUMBERS)
        reward, terminated = self._rules.judge(self._now, moved, actions)
        arrays: Arrays = self._bound
        if ON_FLOOR in self._maths.needs:
            arrays = {**arrays, ON_FLOOR: self._on_floor(self._everyone if ids is None else ids)}
        reading = Reading({"obs": self._rules.observe(self._now)}, self._maths.compute(arrays))
        return Stepped(reading, reward, terminated, np.zeros(self.num_envs, dtype=bool))

    def close(self) -> None:
        """A batch on one thread holds nothing but memory."""

    def _place(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> None:
        # A state row is all that a simulation remembers, and writing one is far quicker than `Batch.reset`.
        self._batch.state[ids] = self._blank
        self._batch.warning[ids] = 0
        self._now.qpos[ids], self._now.qvel[ids] = qpos, qvel
        if stage := max(self._stage, 0 if self._rules.tracked is None else _STAGES["xpos"]):
            self._batch.forward(ids, stage)
        self._last_x[ids] = self._x[ids]

    def _advance(self, ids: np.ndarray | None) -> np.ndarray:
        """Run the physics and return how far each env moved along x."""
        # A tracked body and the forces are read before the refresh. Otherwise the step does both in one call.
        late = 0 if self._rules.tracked is None else self._stage
        self._batch.step(ids, self._rules.env.frame_skip, self._stage - late)
        moved = self._x - self._last_x
        rows = slice(None) if ids is None else ids
        self._last_x[rows] = self._x[rows]
        if self._data is not None:
            for index in self._everyone[rows].tolist():
                mujoco.mj_rnePostConstraint(self._model, self._batch.get_data(index, self._data))
                self._now.forces[index] = self._data.cfrc_ext
        if late:
            self._batch.forward(ids, late)
        return moved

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


def open_sim(task: Task, make_env: Callable[[], gym.Env], num_envs: int) -> Sim:
    return _stand_in(make_env(), num_envs)


def why_not(task: Task, make_env: Callable[[], gym.Env]) -> str | None:
    if any(spec.source for spec in task.fields.values()):
        return "a field uses `from`, which reads a real env"
    return why_not_env(make_env)


def why_not_env(make_env: Callable[[], gym.Env]) -> str | None:
    """None if a batch can stand in for the env exactly, or else the reason. The factory's errors pass through."""
    if importlib.util.find_spec("mujoco.batch") is None:
        return f"MuJoCo {mujoco.__version__} has no mujoco.batch"
    silence_warnings()
    with closing(make_env()) as env:
        if reason := _unknown_part(env):
            return reason
        with closing(make_env()) as twin:
            return _unknown_part(twin) or _difference(env, twin) or _trial(env, twin)


def _stand_in(env: gym.Env, num_envs: int) -> Sim:
    if rules_of(env.unwrapped):
        return BatchSim(lambda: env, num_envs)
    # Not by `is_sawyer`: a resumed run keeps its own copy of the env file, which may be an earlier release's.
    return MetaWorldSim(env, num_envs, time_limit(env))


def _unknown_part(env: gym.Env) -> str | None:
    *wrappers, inner = parts = list(layers(env))
    if not rules_of(inner) and not is_sawyer(inner):
        return f"there is no batched copy of {type(inner).__name__}"
    for wrapper in wrappers:
        if type(wrapper) not in _HARMLESS_WRAPPERS:
            return f"the wrapper {type(wrapper).__name__} may change the env"
    for layer in parts:
        for name in vars(layer):
            if callable(getattr(type(layer), name, None)):
                return f"the method `{name}` was replaced on the instance"
    return "the env draws every step on screen" if inner.render_mode == "human" else None


def _difference(env: gym.Env, twin: gym.Env) -> str | None:
    first: Any = env.unwrapped
    second: Any = twin.unwrapped
    if not (rules := rules_of(first)):
        return None if is_sawyer(second) and first.name == second.name else "its instances are different tasks"
    if type(first) is not type(second) or _model_bytes(first.model) != _model_bytes(second.model):
        return "its instances have different models"
    return rules.why_not(first, second)


def _model_bytes(model: mujoco.MjModel) -> bytes:
    buffer = np.zeros(mujoco.mj_sizeModel(model), dtype=np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return buffer.tobytes()


def _trial(env: gym.Env, twin: gym.Env) -> str | None:
    """Play a few steps on both, to catch what no inspection shows: a patched class, or a release with new rules."""
    try:
        sim = _stand_in(twin, 1)
        ours = [sim.reset(np.array([0]), [0]).obs["obs"][0]]
        theirs = [env.reset(seed=0)[0]]
        for action in np.random.default_rng(0).uniform(-1, 1, (_TRIAL_STEPS, *(env.action_space.shape or ()))):
            stepped = sim.step(action[None])
            ours += [stepped.reading.obs["obs"][0], stepped.native_reward, stepped.terminated]
            theirs += env.step(action)[:3]
    except (InputError, ValueError) as error:
        return f"a trial of the batched copy failed ({error})"
    ours_flat, theirs_flat = np.hstack(ours), np.hstack(theirs)
    same = ours_flat.shape == theirs_flat.shape and np.allclose(ours_flat, theirs_flat, rtol=1e-9, atol=1e-9)
    return None if same else "the batched copy differed from the env in a trial"
