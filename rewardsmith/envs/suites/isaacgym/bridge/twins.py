"""Envs that start again when asked and only then, out of a task that cannot do so.

A task resets an env only inside its next step, in a way of its own, and its GPU pipeline keeps just the last of two
writes of a state between steps. So each env has a twin that the task is told to reset at every step. To start an
episode is to change places with the twin.
"""

from __future__ import annotations

import random
from typing import Any, Sequence

import numpy as np
import torch

from .vectask import Watched
from .wire import Refusal


def room_for(count: int) -> int:
    """How many envs the task needs. No table of joints or bodies is likely to have so many rows, or a multiple."""
    return max(2 * count + 1, 67)


def seed_all(seeds: Sequence[int]) -> None:
    seed = int(np.random.SeedSequence(list(seeds)).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class Twins:
    def __init__(self, watched: Watched, count: int) -> None:
        self.watched, self._task, self._count = watched, watched.task, count
        self._playing = np.arange(count)
        self._unplayed = np.ones(count, bool)

    def describe(self) -> dict[str, Any]:
        """The task's layout and time limit, if it resets in the way that this class relies on."""
        task, trials = self._task, []
        for playing in (0, 0, task.num_envs):
            self._advance(np.arange(playing))
            settled = task.progress_buf.equal(self.watched.seen[" progress"])
            trials.append((int(task.progress_buf.max()), self.watched.frames, settled))
        start, frames, _ = trials[0]
        if trials != [(start, frames, True), (start, frames, True), (start + 1, frames, True)]:
            wanted = "reset the envs in `reset_buf` during its next step and with no extra physics, as Ant does"
            raise Refusal("unsupported-env", f"{type(task).__name__} does not {wanted}.")
        return {**self.watched.layout(), "time_limit": int(task.max_episode_length) - 1 - start}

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
        return self.watched.rows(self._playing[ids])

    def step(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        self._advance(self._playing, actions)
        self._unplayed[:] = False
        return self.watched.rows(self._playing)

    def _advance(self, playing: np.ndarray, actions: np.ndarray | float = 0.0) -> None:
        task = self._task
        applied = np.zeros((task.num_envs, task.num_actions), np.float32)
        applied[playing] = actions
        task.reset_buf[:] = 1
        task.reset_buf[torch.as_tensor(playing)] = 0
        self.watched.step(torch.as_tensor(applied, device=task.device))
