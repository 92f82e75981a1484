"""How an env responds to continuous actions, from which the learner and its defaults are chosen."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..errors import InputError
from ..task.settings import Dynamics, replays
from .seeding import derive_seeds
from .task_env import TaskEnv

# In shorter episodes there is no time to spare, and nothing is measured.
SHORTEST_HORIZON = 200
_STEPS, _WINDOW, _MOST_ENTRIES = 150, 10, 256
# The share of the usual entry's variance by which a random step changes it: 0.02 where actions simply add up.
# Below the first an env is sluggish. Above the second it is as quick as legs are, whose gaits take every step.
_SLUGGISH, _QUICK = 0.013, 0.03
# An entry is at rest if it goes under this share of its range in a window, or under this distance.
_AT_REST, _JITTER = 0.02, 1e-3
# With no action, an env that stays put goes under this share of the way that a held action takes it.
_STAYS_PUT = 0.5


def measure_dynamics(task_env: TaskEnv) -> tuple[Dynamics, int]:
    """From the policy's input under no action, under random ones, and under a full one that is held. Also the steps."""
    actions, steps = task_env.actions, _STEPS * task_env.num_envs
    if actions.discrete or task_env.images or task_env.horizon < SHORTEST_HORIZON or not replays(task_env.task):
        return Dynamics(), 0
    rng = np.random.default_rng(0)
    idle, idle_ends = _trajectories(task_env, lambda: np.tile(actions.idle, (task_env.num_envs, 1)))
    random, random_ends = _trajectories(task_env, lambda: task_env.random_actions(rng))
    # Those that actions move in most episodes, unlike an object that is seldom touched.
    driven = np.median(np.abs(random - idle).max(0), axis=0) > _JITTER
    variance = (random - random.mean(0)).var((0, 1))
    if random_ends.all() or not (driven := driven & (variance > 0)).any():
        return Dynamics(), 2 * steps
    squares = (np.diff(random, axis=0)[~random_ends] ** 2).mean(0)
    change = float(np.median(squares[driven] / (2 * variance[driven])))
    if change > _QUICK or idle_ends.any() or random_ends.any():
        return Dynamics(change < _SLUGGISH), 2 * steps
    full = actions.decode(rng.choice([-1.0, 1.0], (task_env.num_envs, actions.outputs)))
    settling_steps = None
    # An env may break when it is driven to its limits. Then it does not settle, and training may never get there.
    with suppress(InputError):
        held, held_ends = _trajectories(task_env, lambda: full, until_an_end=True)
        settling_steps = None if held_ends.any() else _settling_steps(idle, held, driven)
    return Dynamics(change < _SLUGGISH, settling_steps), 3 * steps


def _settling_steps(idle: np.ndarray, held: np.ndarray, driven: np.ndarray) -> int | None:
    """None for an env that goes on moving, as a pendulum does, or that moves by itself, as a body that falls does."""
    ranges = np.ptp(np.concatenate([idle, held]), axis=(0, 1))

    def is_moving(obs: np.ndarray) -> np.ndarray:
        """For each window, whether any entry moves in most envs."""
        moves = np.abs(obs[_WINDOW:] - obs[:-_WINDOW]) > np.maximum(_AT_REST * ranges, _JITTER)
        return moves.any(2).mean(1) > 0.5

    def travel(obs: np.ndarray) -> float:
        return float(np.median((np.abs(obs[-1] - obs[0])[:, driven] / (ranges[driven] + _JITTER)).mean(1)))

    moving = is_moving(held)
    if is_moving(idle)[_STEPS // 2 :].any() or moving[-_WINDOW:].any() or travel(idle) >= _STAYS_PUT * travel(held):
        return None
    return int(np.flatnonzero(moving).max(initial=0)) + _WINDOW


def _trajectories(
    task_env: TaskEnv, actions: Callable[[], np.ndarray], until_an_end: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Entries of the policy's input, of shape (steps + 1, envs, entries), and the steps that ended an episode."""
    task_env.reset(derive_seeds(task_env.num_envs, "dynamics"))
    entries = np.random.default_rng(0).permutation(task_env.obs.shape[1])[:_MOST_ENTRIES]
    obs, ended = [task_env.obs[:, entries]], []
    for _ in range(_STEPS):
        ended.append(task_env.step(actions()).done)
        if ended[-1].any():
            if until_an_end:
                break
            task_env.restart(np.flatnonzero(ended[-1]))
        obs.append(task_env.obs[:, entries])
    return np.array(obs, float), np.array(ended)
