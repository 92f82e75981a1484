"""An IsaacGymEnvs task: what is read of it, at which hook, and envs of it that reset only when asked.

A task resets an env only inside its next step, in a way of its own, and its GPU pipeline keeps just the last of two
writes of a state between steps. So each env has a spare that the task is told to reset at every step. To start an
episode is to change places with the spare.
"""

from __future__ import annotations

import math
import random
import re
from functools import lru_cache
from types import CodeType
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping, Protocol, Sequence

import numpy as np
import torch

from .wire import BridgeError

if TYPE_CHECKING:
    from isaacgym import gymapi

_MAX_FIELD_SIZE = 1024
# The task's own reward, which a designer must not see; what every state has already; and handles into the simulator.
_NO_FIELD = re.compile(
    r"(^|[_.])rew(ard)?s?($|[_.])|^(extras|obs_dict|episode_sums)\."
    r"|^(actions|(obs|reset|progress|timeout|randomize)_buf)$"
    r"|_(ids?|idx|index|indices|handles)$"
)


class VecTask(Protocol):
    gym: gymapi.Gym
    sim: gymapi.Sim
    sim_params: gymapi.SimParams
    num_envs: int
    num_obs: int
    num_actions: int
    max_episode_length: float
    device: str
    rew_buf: torch.Tensor
    reset_buf: torch.Tensor
    progress_buf: torch.Tensor
    compute_reward: Callable[..., Any]
    step: Callable[[torch.Tensor], Any]


class HookedTask:
    """A task whose tensors are copied after each `compute_reward`. That has to run: it ends episodes and moves goals.

    `sources` maps the name of each `from` field to its expression. Any other tensor goes by its path: `attribute`
    or `attribute.key`. What else is seen in a step has a name with a space, which neither can have.
    """

    def __init__(self, task: VecTask, sources: Mapping[str, str]) -> None:
        if not (hasattr(task, "compute_reward") and task.num_obs):
            message = f"{type(task).__name__} lacks `compute_reward` or a flat observation, and both are needed."
            raise BridgeError("unsupported-env", message)
        self.task, self._step, self._reward = task, task.step, task.compute_reward
        self._sources = {f"={name}": source for name, source in sources.items()}
        self._paths: Sequence[str] = ()
        self.latest: dict[str, torch.Tensor] = {}
        task.compute_reward = self._compute_reward

    def step(self, actions: torch.Tensor) -> Any:
        """The task's own step. `frames` is how often it ran the physics."""
        task = self.task
        before, self.latest = task.gym.get_frame_count(task.sim), {}
        returned = self._step(actions)
        if not self.latest:
            raise BridgeError("unsupported-env", f"{type(task).__name__} stepped without calling `compute_reward`.")
        self.frames, self.latest[" obs"] = task.gym.get_frame_count(task.sim) - before, returned[0]["obs"]
        return returned

    def select(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self.latest.update({path: self._read(path).clone() for path in paths})

    def rows(self, envs: np.ndarray) -> dict[str, np.ndarray]:
        names = [*self._paths, " obs", " reward", " terminated", " truncated"]
        return {name: self.latest[name][torch.as_tensor(envs)].cpu().numpy() for name in names}

    def layout(self) -> dict[str, Any]:
        """The sizes of a task that has taken a step, its per-env tensors, and the names of what is in one env."""
        task, found = self.task, {path: self._read(path) for path in self._per_env()}
        tensors = {
            path: each for path, each in found.items() if each[0].numel() <= _MAX_FIELD_SIZE and each.isfinite().all()
        }
        tensors.update({path: self._read(path) for path in self._sources})
        env = task.gym.get_env(task.sim, 0)
        actors = [task.gym.get_actor_handle(env, index) for index in range(task.gym.get_actor_count(env))]
        return {
            "obs": task.num_obs,
            "actions": task.num_actions,
            "dt": self.frames * task.sim_params.dt,
            "tensors": {path: {"shape": each.shape[1:], "dtype": str(each.dtype)} for path, each in tensors.items()},
            "actors": [task.gym.get_actor_name(env, actor) for actor in actors],
            "dofs": [name for actor in actors for name in task.gym.get_actor_dof_names(env, actor)],
            "bodies": [name for actor in actors for name in task.gym.get_actor_rigid_body_names(env, actor)],
        }

    def _compute_reward(self, *args: Any, **kwargs: Any) -> Any:
        task, result = self.task, self._reward(*args, **kwargs)
        over, late = task.reset_buf != 0, task.progress_buf >= task.max_episode_length - 1
        self.select(self._paths)
        self.latest.update({" terminated": over & ~late, " truncated": over & late})
        self.latest.update({" reward": task.rew_buf.clone(), " progress": task.progress_buf.clone()})
        return result

    def _per_env(self) -> Iterator[str]:
        for attribute, value in vars(self.task).items():
            for key, tensor in value.items() if isinstance(value, dict) else [("", value)]:
                if isinstance(key, str) and isinstance(tensor, torch.Tensor) and tensor.ndim and tensor.numel():
                    path = f"{attribute}.{key}" if key else attribute
                    if len(tensor) % self.task.num_envs == 0 and not _NO_FIELD.search(path):
                        yield path

    def _read(self, path: str) -> torch.Tensor:
        if path in self._sources:
            return self._evaluate(path[1:], self._sources[path])
        attribute, dot, key = path.partition(".")
        tensor: torch.Tensor = vars(self.task)[attribute][key] if dot else vars(self.task)[attribute]
        # The simulator's own tensors list the joints or bodies of one env after another.
        count = self.task.num_envs
        return tensor if len(tensor) == count else tensor.reshape(count, -1, *tensor.shape[1:])

    def _evaluate(self, name: str, source: str) -> torch.Tensor:
        wanted = "On Isaac Gym, `from` is an expression over `env` that gives a tensor with a row for each env."
        try:
            tensor = torch.as_tensor(eval(_compiled(source), {"env": self.task, "torch": torch, "math": math}))
        except Exception as error:
            raise BridgeError(
                "bad-field", f"The field `{name}` raised {type(error).__name__}: {error}. {wanted}"
            ) from None
        if tensor.shape[:1] != (self.task.num_envs,):
            raise BridgeError("bad-field", f"The field `{name}` has shape {tuple(tensor.shape)}. {wanted}")
        return tensor


@lru_cache(maxsize=None)
def _compiled(source: str) -> CodeType:
    return compile(f"({source}\n)", "<field>", "eval")


def envs_needed(count: int) -> int:
    """How many envs the task needs. No table of joints or bodies is likely to have so many rows, or a multiple."""
    return max(2 * count + 1, 67)


def seed_all(seeds: Sequence[int]) -> None:
    seed = int(np.random.SeedSequence(list(seeds)).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class DoubleBufferedEnvs:
    """`count` envs that reset only when asked. `_playing` says which of the task's envs each one is."""

    def __init__(self, hooked: HookedTask, count: int) -> None:
        self.hooked, self._task, self._count = hooked, hooked.task, count
        self._playing = np.arange(count)
        self._unplayed = np.ones(count, bool)

    def describe(self) -> dict[str, Any]:
        """The task's layout and time limit, if it resets in the way that this class relies on."""
        task, trials = self._task, []
        for playing in (0, 0, task.num_envs):
            self._advance(np.arange(playing))
            unchanged = task.progress_buf.equal(self.hooked.latest[" progress"])
            trials.append((int(task.progress_buf.max()), self.hooked.frames, unchanged))
        start, frames, _ = trials[0]
        if trials != [(start, frames, True), (start, frames, True), (start + 1, frames, True)]:
            wanted = "reset the envs in `reset_buf` during its next step and with no extra physics, as Ant does"
            raise BridgeError("unsupported-env", f"{type(task).__name__} does not {wanted}.")
        return {**self.hooked.layout(), "time_limit": int(task.max_episode_length) - 1 - start}

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> dict[str, np.ndarray]:
        """The task draws all its starts at once, so seeds count only together, and only when every env starts."""
        if len(ids) == self._count:
            if seeds is not None:
                seed_all(seeds)
            self._playing = np.arange(self._count)
            self._advance(np.arange(0))
        else:
            played = ids[~self._unplayed[ids]]
            self._playing[played] = (self._playing[played] + self._count) % (2 * self._count)
        self._unplayed[ids] = True
        return self.hooked.rows(self._playing[ids])

    def step(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        self._advance(self._playing, actions)
        self._unplayed[:] = False
        return self.hooked.rows(self._playing)

    def _advance(self, playing: np.ndarray, actions: np.ndarray | float = 0.0) -> None:
        task = self._task
        applied = np.zeros((task.num_envs, task.num_actions), np.float32)
        applied[playing] = actions
        task.reset_buf[:] = 1
        task.reset_buf[torch.as_tensor(playing)] = 0
        self.hooked.step(torch.as_tensor(applied, device=task.device))
