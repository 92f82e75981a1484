"""The `make_env` that an external trainer is given: an ordinary Gymnasium env, which pays the trial's reward."""

import gc
import multiprocessing
import os
import traceback
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.masks import made_legal
from ..envs.seeding import derive_seeds
from ..envs.task_env import TaskEnv
from ..envs.userfiles import is_library
from ..envs.wrappers import monitors
from ..errors import InputError, RewardFault, RewardsmithError
from ..reward.spec import RewardSpec
from ..task.settings import Task
from ..workers.working_copy import in_use
from .hyperparameters import TrainConfig
from .reward_manager import RewardManager
from .step_log import StepLog, StepWriter

BAD_TRAINER = "bad-trainer"
_ONLY = np.arange(1)
_OURS = f"{Path(__file__).parents[1]}{os.sep}"
# A subprocess that is never closed loses the terms of its last steps: fewer than this many, and this share of them.
_LONGEST_CHUNK, _CHUNK_SHARE = 256, 1 / 512


class BadAction(ValueError):
    """An action that the env cannot be given. The message goes on from "the action"."""


class SingleEnv:
    """One real env under the task's rules, with its own observations and actions."""

    def __init__(self, task: Task, loader: Loader, env: gym.Env, reads: list[str] | None) -> None:
        self.sim = GenericSim.of(task, loader, [env])
        self.task_env = TaskEnv(task, self.sim, loader, reads)

    @property
    def obs(self) -> Any:
        return self.task_env.obs[0] if self.task_env.task.train.observe else self.sim.returned[0][0]

    @property
    def masks(self) -> np.ndarray | None:
        return None if self.task_env.masks is None else self.task_env.masks[0].copy()

    def require_legal_action(self) -> None:
        """A mask that leaves none is the env's fault, whatever a policy makes of it."""
        if (masks := self.task_env.masks) is not None:
            made_legal(self.task_env.actions, self.task_env.actions.idle[None], masks)

    def rows(self, action: Any) -> np.ndarray:
        """The row to apply. Continuous entries are clipped to their bounds, as in an export."""
        actions, masks = self.task_env.actions, self.task_env.masks
        rows = actions.clip(_flat(self.sim.action_space, action))[None]
        if masks is not None and (made_legal(actions, rows, masks) != rows).any():
            remedy = "Read the mask from `env.action_masks()`. A policy gets it if it has a parameter `action_masks`"
            raise BadAction(f"{actions.native(rows[0])}, which the env's action mask forbids. {remedy}")
        return rows


def _flat(space: Any, action: Any) -> np.ndarray:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = dict(space.spaces) if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        given = dict(enumerate(action)) if isinstance(action, tuple | list | np.ndarray) else action
        if not isinstance(given, Mapping) or given.keys() != parts.keys():
            raise BadAction(f"{action!r:.80}, but the action space is {space}")
        return np.concatenate([_flat(part, given[key]) for key, part in parts.items()])
    try:
        array = np.asarray(action.detach().cpu() if hasattr(action, "detach") else action)
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise BadAction(f"{action!r:.80}, which is not numbers. The action space is {space}")
    # A batch of one, or a flat array, can be meant in one way only.
    wanted = [size for size in space.shape if size != 1]
    if [size for size in array.shape if size != 1] != wanted and array.shape != (np.prod(wanted),):
        raise BadAction(f"with shape {array.shape}, but the action space is {space}")
    if not np.isfinite(array).all():
        raise BadAction(f"{array!r:.80}, with NaN or infinity in it. The network may have diverged")
    if not isinstance(space, spaces.Box):
        whole = array.astype(np.int64).reshape(space.shape)
        if (whole != array.reshape(space.shape)).any() or not space.contains(whole):
            raise BadAction(f"{array.tolist()!r:.80}, which is not in the action space {space}")
    return array.ravel()


def places_in(frames: list[traceback.FrameSummary]) -> str:
    """The last lines of the user's own code among `frames`, as `blame` shows them."""
    theirs = [f for f in frames if not (f.filename.startswith((_OURS, "<")) or is_library(f.filename))]
    return "".join(f"\n  {frame.filename}, line {frame.lineno}, in {frame.name}" for frame in theirs[-3:])


@dataclass(frozen=True)
class EnvFactory:
    """It can be pickled, and called in any process. `log` is the folder of a `StepLog`, and `pid` the job's process."""

    task: Task
    fields: list[str]
    reward: RewardSpec
    config: TrainConfig
    seed: int
    log: Path
    pid: int

    def __call__(self, **kwargs: Any) -> "RewardEnv":
        """Keywords, such as `render_mode`, go to the env's factory."""
        process = self.in_this_process
        with self.noting_faults():
            process.require_room()
            try:
                env = process.loader.env_factory()(**kwargs)
            except InputError as error:
                if not kwargs:
                    raise
                raise TypeError(f"make_env() was given {', '.join(kwargs)}. {error.message}") from None
            return (MaskedRewardEnv if self.task.probed.masked else RewardEnv)(env, self)

    @property
    def in_this_process(self) -> "_Process":
        if (key := (self.log, os.getpid())) not in _processes:
            _processes[key] = _Process(self)
        return _processes[key]

    def close(self) -> None:
        """Close the envs that the trainer has left open in this process."""
        for env in list(self.in_this_process.open_envs):
            env.close()
        del _processes[self.log, os.getpid()]

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"), in_use.set(by_trainer=False):
                yield
        except (RewardFault, RewardsmithError) as fault:
            StepLog(self.log).note_fault(fault)
            raise

    def trainers_fault(self, did: str) -> InputError:
        places = places_in(traceback.extract_stack())
        return InputError(BAD_TRAINER, f"The trainer {self.task.train.trainer} {did}.{places}")


class _Process:
    """What the envs of one training share within a process."""

    def __init__(self, factory: EnvFactory) -> None:
        self._factory, self.loader, self.made = factory, Loader(factory.task), 0
        self.combiner = factory.reward.make_combiner()
        self.writer = StepWriter(
            factory.log, max(1, min(int(factory.task.train.budget * _CHUNK_SHARE), _LONGEST_CHUNK))
        )
        self.open_envs: weakref.WeakSet[RewardEnv] = weakref.WeakSet()

    def require_room(self) -> None:
        """Refuse an env that could not run as it should in this process."""
        factory = self._factory
        if self.combiner.stateful and os.getpid() != factory.pid:
            why = f"the combiner `{factory.reward.combiner}` learns from all envs together"
            raise factory.trainers_fault(f"made an env in a subprocess, but {why}. Use DummyVecEnv or SyncVectorEnv")
        if factory.task.probed.shares_simulator and self.open_envs:
            gc.collect()
            if self.open_envs:
                remedy = "Close the first, or give each a process of its own, as SubprocVecEnv and AsyncVectorEnv do"
                raise factory.trainers_fault(f"made two envs in one process, where they share a simulator. {remedy}")

    def next_seed(self) -> int:
        """For an env that the trainer does not seed. A process's name, unlike its id, is the same in every run."""
        self.made += 1
        name, forked = multiprocessing.current_process().name, os.getpid() != self._factory.pid
        place = os.getpid() if forked and name == "MainProcess" else name
        return derive_seeds(1, self._factory.seed, "train", place, self.made)[0]


_processes: dict[tuple[Path, int], _Process] = {}


class RewardEnv(gym.Wrapper):
    """Pays the reward, and applies the task's horizon, end rules and choice of observation, as an export does."""

    def __init__(self, env: gym.Env, factory: EnvFactory) -> None:
        super().__init__(env)
        process, self._factory = factory.in_this_process, factory
        process.open_envs.add(self)
        self._reward = RewardManager(factory.reward, factory.fields, replace(factory.config, envs=1))
        self.single = SingleEnv(factory.task, process.loader, env, self._reward.reads)
        seed = process.next_seed()
        self._first_seed: int | None = seed
        # None before the first reset, and after an episode's end.
        self._return: float | None = None
        self._monitored = bool(monitors(env))
        self.action_space.seed(seed)
        if factory.task.train.observe:
            self.single.task_env.reset([seed])
            self.observation_space = spaces.Box(-np.inf, np.inf, self.single.obs.shape, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seed, self._first_seed, single = self._first_seed if seed is None else seed, None, self.single
        with self._factory.noting_faults():
            single.task_env.restart(_ONLY, reading=single.sim.reset(_ONLY, None if seed is None else [seed], options))
            single.require_legal_action()
        self._reward.reset(_ONLY)
        self._return = 0.0
        return single.obs, dict(single.sim.returned[0][1])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._first_seed is not None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        single, process = self.single, self._factory.in_this_process
        with self._factory.noting_faults():
            try:
                transition = single.task_env.step(single.rows(action))
            except BadAction as error:
                raise self._factory.trainers_fault(f"stepped an env with the action {error}") from None
            terms = self._reward.terms(transition)
            reward = float(process.combiner.pay(terms, transition.sparse)[0])
            if not transition.done[0]:
                single.require_legal_action()
        info = {**single.sim.returned[0][1], "native_reward": single.sim.rewards[0]}
        info["reward_terms"] = {name: float(values[0]) for name, values in terms.items()}
        episode, self._return = None, None if self._return is None else self._return + reward
        if transition.done[0]:
            info["outcome"] = asdict(outcome := single.task_env.outcome(0))
            episode, self._return = None if self._return is None else (outcome, self._return), None
        if self._monitored:  # A monitor under this wrapper has seen only the env's own reward and ends.
            own = info.pop("episode", {})
            info |= {"episode": {"t": 0.0, **own, "r": episode[1], "l": episode[0].length}} if episode else {}
        process.writer.add(terms, episode)
        return single.obs, reward, bool(transition.s.terminated[0]), bool(transition.s.truncated[0]), info

    def compute_reward(self, *args: Any, **kwargs: Any) -> Any:
        """A goal env's own would pay the env's reward in place of this one."""
        with self._factory.noting_faults():
            raise self._factory.trainers_fault("called compute_reward(), but a reward here cannot relabel goals (HER)")

    def close(self) -> None:
        process = self._factory.in_this_process
        process.writer.flush()
        process.open_envs.discard(self)
        self.single.sim.close()


class MaskedRewardEnv(RewardEnv):
    def action_masks(self) -> np.ndarray | None:
        """A flag for each option of each action, as sb3-contrib takes them."""
        return self.single.masks
