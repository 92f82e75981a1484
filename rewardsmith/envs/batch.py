"""The fast adapter: every copy of a known MuJoCo env in one `mujoco.batch`, equal to the real env step for step."""

import copy
import importlib.util
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from typing import Any, Protocol

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.utils.seeding import np_random
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ..core.errors import InputError
from ..core.fields import Field
from ..core.task import Task
from . import locomotion
from .metaworld_batch import MetaWorldSim, is_sawyer
from .mujoco_fields import BAD_STATE, ON_FLOOR, MujocoFields, Scratch, silence_warnings
from .sim import Arrays, Reading, Sim, Stepped

_HARMLESS_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
_TRIAL_STEPS = 20

# The mjtStage that makes each derived array current. None is needed for the state itself.
_STAGES = {"xpos": 1, "xquat": 1, "site_xpos": 1, "subtree_com": 1, "cvel": 2, "sensordata": 3}


class Rules(Protocol):
    """What one kind of env adds to its physics. Each is built from a real instance and a number of envs.

    Both methods leave the derived arrays of `batch` current up to the mjtStage `stage`.
    """

    batch: Any

    @classmethod
    def why_not(cls, env: Any, twin: Any) -> str | None:
        """Why these rules cannot stand in for `env`, of which `twin` is a second instance."""

    def reset(self, ids: np.ndarray, rngs: Sequence[np.random.Generator], stage: int) -> np.ndarray:
        """Start episodes in `ids`, each with its own of `rngs`, and return their observations."""

    def step(
        self, actions: np.ndarray, ids: np.ndarray | None, stage: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Advance `ids` (None: all) and return observations, rewards and terminations for every env."""


# By the class's full name, so that a subclass is unknown and no env's package has to be imported.
_RULES: dict[str, Any] = {**locomotion.RULES}


class BatchSim:
    """A `Sim` for an env with `Rules` that `why_not` accepts."""

    name = "batch"

    def __init__(self, make_env: Callable[[], gym.Env], num_envs: int) -> None:
        silence_warnings()
        with closing(make_env()) as env:
            inner: Any = env.unwrapped
            self._rules: Rules = _RULES[_class_name(inner)](inner, num_envs)
        self.num_envs = num_envs
        self.observation_space: gym.Space = env.observation_space
        self.action_space: gym.Space = env.action_space
        self.dt = float(inner.dt)
        self.time_limit = _time_limit(env)
        self._model = inner.model
        self._batch = self._rules.batch
        self._bad_state_counts = self._batch.warning[:, BAD_STATE, 1]
        self._maths = MujocoFields(self._model)
        self.fields: dict[str, Field] = self._maths.fields
        self._scratch = Scratch(self._model)
        # A factory may have seeded its env already.
        self._rngs = [copy.deepcopy(inner._np_random) or np_random()[0] for _ in range(num_envs)]
        self._everyone = np.arange(num_envs)
        self._failure = importlib.import_module("mujoco.batch").SimulationError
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
        if seeds is not None:
            for index, seed in zip(ids, seeds, strict=True):
                self._rngs[index] = np_random(int(seed))[0]
        try:
            obs = self._rules.reset(ids, [self._rngs[index] for index in ids], self._stage)
        except self._failure as error:
            raise _diverged(str(error)) from None
        arrays = {need: rows[ids] for need, rows in self._bound.items()}
        if ON_FLOOR in self._maths.needs:
            arrays[ON_FLOOR] = self._on_floor(ids)[ids]
        return Reading({"obs": obs}, self._maths.compute(arrays))

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        if actions.shape != (self.num_envs, self._model.nu):
            raise ValueError(f"Got actions of shape {actions.shape}, not {(self.num_envs, self._model.nu)}.")
        ids = None if live is None or live.all() else np.flatnonzero(live)
        try:
            obs, reward, terminated = self._rules.step(actions, ids, self._stage)
        except self._failure as error:
            raise _diverged(str(error)) from None
        if (self._bad_state_counts if ids is None else self._bad_state_counts[ids]).any():
            raise _diverged("MuJoCo found a position, velocity or acceleration that is huge or not a number")
        arrays: Arrays = self._bound
        if ON_FLOOR in self._maths.needs:
            arrays = {**arrays, ON_FLOOR: self._on_floor(self._everyone if ids is None else ids)}
        reading = Reading({"obs": obs}, self._maths.compute(arrays))
        return Stepped(reading, reward, terminated, np.zeros(self.num_envs, dtype=bool))

    def close(self) -> None:
        """A batch on one thread holds nothing but memory."""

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
    if _class_name(env.unwrapped) in _RULES:
        return BatchSim(lambda: env, num_envs)
    # Not by `is_sawyer`: a resumed run keeps its own copy of the env file, which may be an earlier release's.
    return MetaWorldSim(env, num_envs, _time_limit(env))


def _time_limit(env: gym.Env) -> int | None:
    return min((layer._max_episode_steps for layer in _layers(env) if isinstance(layer, TimeLimit)), default=None)


def _diverged(detail: str) -> InputError:
    remedy = "Check the env's options and model: large reset noise or a long timestep can cause this."
    return InputError("diverged", f"The simulation diverged: {detail}. {remedy}")


def _class_name(env: Any) -> str:
    return f"{type(env).__module__}.{type(env).__qualname__}"


def _layers(env: gym.Env) -> Iterator[Any]:
    """The wrappers from the outside in, then the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def _unknown_part(env: gym.Env) -> str | None:
    *wrappers, inner = layers = list(_layers(env))
    if _class_name(inner) not in _RULES and not is_sawyer(inner):
        return f"there is no batched copy of {type(inner).__name__}"
    for wrapper in wrappers:
        if type(wrapper) not in _HARMLESS_WRAPPERS:
            return f"the wrapper {type(wrapper).__name__} may change the env"
    for layer in layers:
        for name in vars(layer):
            if callable(getattr(type(layer), name, None)):
                return f"the method `{name}` was replaced on the instance"
    return "the env draws every step on screen" if inner.render_mode == "human" else None


def _difference(env: gym.Env, twin: gym.Env) -> str | None:
    first: Any = env.unwrapped
    second: Any = twin.unwrapped
    if is_sawyer(first):
        return None if is_sawyer(second) and first.name == second.name else "its instances are different tasks"
    if type(first) is not type(second) or _model_bytes(first.model) != _model_bytes(second.model):
        return "its instances have different models"
    rules: type[Rules] = _RULES[_class_name(first)]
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
