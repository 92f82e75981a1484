"""The replay buffer of one off-policy learner: bounded, with each observation stored once, and n-step returns."""

from typing import Any, NamedTuple

import numpy as np

from .vec_env import Array

# A paused training's checkpoint holds the filled rows, so this bounds the disk as well as the memory.
MOST_BYTES = 64 * 2**20
_COLUMNS = ("obs", "masks", "actions", "labels", "rewards", "discounts", "next", "in_burst")


class Transitions(NamedTuple):
    """A row's value is `returns + discounts * V(next_obs)`. The masks have no columns in an env without any.

    `labels` are the actions that a demonstrator would have taken, or NaN.
    """

    obs: Array
    masks: Array
    actions: Array
    labels: Array
    returns: Array
    discounts: Array
    next_obs: Array
    next_masks: Array


class ReplayBuffer:
    """A ring of rows, each an observation and the step taken from it. `next` is the row that the step led to.

    A row from which no step was taken, as at an episode's end, leads to itself with no reward and no discount. So a
    return over n steps stops there, and is bootstrapped unless the step before has terminated.
    """

    def __init__(self, envs: int, obs_size: int, mask_size: int, action_size: int) -> None:
        row_bytes = 4 * (obs_size + 2 * action_size + 3) + mask_size
        # Rows take memory only once they are written.
        self.capacity = max(MOST_BYTES // row_bytes, 8 * envs)
        self.obs, self.masks = np.zeros((self.capacity, obs_size), "f"), np.zeros((self.capacity, mask_size), bool)
        self.actions, self.labels = np.zeros((2, self.capacity, action_size), "f")
        self.rewards, self.discounts = np.zeros((2, self.capacity), "f")
        self.next, self.in_burst = np.zeros(self.capacity, np.int32), np.zeros(self.capacity, bool)
        # Each env's latest row, or -1 before an episode.
        self._latest, self._written = np.full(envs, -1), 0

    def __len__(self) -> int:
        return min(self._written, self.capacity)

    def add(self, step: Transitions, done: np.ndarray, in_burst: np.ndarray | bool = False) -> None:
        """One step of each env. An action `in_burst` was not the policy's."""
        rows = self._latest
        # After a pause, an env that does not repeat its episodes is not where it was left.
        starting = (rows < 0) | (self.obs[rows] != step.obs).any(1)
        if starting.any():
            rows[starting] = self._append(step.obs[starting], step.masks[starting])
        self.actions[rows], self.labels[rows] = step.actions, step.labels
        self.rewards[rows], self.discounts[rows], self.in_burst[rows] = step.returns, step.discounts, in_burst
        self.next[rows] = reached = self._append(step.next_obs, step.next_masks)
        self._latest = np.where(done, -1, reached)

    def add_episode(
        self, obs: np.ndarray, masks: np.ndarray, actions: np.ndarray, rewards: np.ndarray, discounts: np.ndarray
    ) -> None:
        """`obs` and `masks` have a row more than the rest. Call it before any `add`."""
        rows = self._append(obs, masks)
        taken, self.next[rows[:-1]] = rows[:-1], rows[1:]
        self.actions[taken], self.labels[taken] = actions, np.nan
        self.rewards[taken], self.discounts[taken] = rewards, discounts

    def _append(self, obs: np.ndarray, masks: np.ndarray) -> np.ndarray:
        rows = np.arange(self._written, self._written + len(obs)) % self.capacity
        self._written += len(obs)
        self.obs[rows], self.masks[rows] = obs, masks
        self.rewards[rows], self.discounts[rows], self.next[rows], self.in_burst[rows] = 0.0, 1.0, rows, False
        return rows

    def sample(self, count: int, n_step: int, rng: np.random.Generator) -> Transitions:
        """Steps drawn evenly, each with its return over up to `n_step` steps in float64.

        A return stops before a burst. Otherwise the policy would learn to keep away from wherever a burst does harm.
        """
        rows = rng.integers(len(self), size=count)
        while len(ends := np.flatnonzero(self.next[rows] == rows)):
            rows[ends] = rng.integers(len(self), size=len(ends))
        reached, returns, discounts = rows, np.zeros(count), np.ones(count)
        for step in range(n_step):
            going = ~self.in_burst[reached] | (step == 0)
            returns += going * discounts * self.rewards[reached]
            discounts *= np.where(going, self.discounts[reached], 1.0)
            reached = np.where(going, self.next[reached], reached)
        obs, masks, actions, labels = (getattr(self, name).take(rows, axis=0) for name in _COLUMNS[:4])
        return Transitions(obs, masks, actions, labels, returns, discounts, self.obs[reached], self.masks[reached])

    def state_dict(self) -> dict[str, Any]:
        """Views of the filled rows."""
        filled = {name: getattr(self, name)[: len(self)] for name in _COLUMNS}
        return {**filled, "latest": self._latest, "written": self._written}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._latest, self._written = state["latest"].copy(), int(state["written"])
        for name in _COLUMNS:
            getattr(self, name)[: len(self)] = state.get(name, 0)
