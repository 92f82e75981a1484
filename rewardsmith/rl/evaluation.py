"""Playing policies on seeded episodes, and choosing among the checkpoints of a training."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import reduce
from itertools import islice

import gymnasium as gym
import numpy as np

from ..data.episodes import Episode, evenly
from ..data.metrics import Evaluation, TrainingLog
from ..data.policy import NumpyPolicy
from ..envs import processes
from ..envs.make import make_task_env
from ..envs.play import play
from ..envs.task_env import TaskEnv
from ..stats.ranking import rank
from ..task.settings import Task
from .config import trains_together
from .hyperparameters import LAST_QUARTER

KEPT_EPISODES = 6
# All the steps of one batch of episodes are held in memory.
_STEPS_AT_ONCE = 160_000
_WIDEST = 128

# Policies, each with the seeds of its episodes.
Policies = Sequence[tuple[NumpyPolicy, Sequence[int]]]


class Evaluator:
    """Envs in which up to `count` policies play `episodes` each: side by side if they train so.

    Otherwise one policy has `width` envs.
    """

    def __init__(self, task: Task, count: int, episodes: int, width: int, reads: Collection[str] | None) -> None:
        self._width = min(episodes, _WIDEST if trains_together(task) else width)
        self._width = min(self._width, processes.WIDEST) if task.train.sim == "processes" else self._width
        fitting = _STEPS_AT_ONCE // (episodes * (task.horizon or 1)) if self._width == episodes else 1
        self._at_once = min(max(fitting, 1), count)
        self._task_env = make_task_env(task, self._width * self._at_once, reads)

    def play(self, policies: Policies, whole: bool = True) -> Iterator[list[Episode]]:
        for first in range(0, len(policies), self._at_once):
            yield from evaluate_policies(self._task_env, policies[first : first + self._at_once], self._width, whole)

    def close(self) -> None:
        self._task_env.sim.close()


def play_held_out(task: Task, policies: Policies) -> Iterator[list[Episode]]:
    """A user's own env is played as they will play it: one new copy, and one episode after another.

    It may walk through its levels in order or keep a curriculum, and many copies would each show only its beginning.
    """
    if task.train.sim in ("generic", "processes") and not _is_gymnasiums_own(task):
        for policy in policies:
            with make_task_env(task, 1, ()) as task_env:
                yield from evaluate_policies(task_env, [policy], 1)
    else:
        with closing(Evaluator(task, len(policies), len(policies[0][1]), task.train.envs or 32, ())) as evaluator:
            yield from evaluator.play(policies)


def _is_gymnasiums_own(task: Task) -> bool:
    """In these a seed decides the episode, whatever was played before, so copies side by side give the same figure."""
    spec = gym.registry.get(task.env.strip())
    return bool(spec and str(spec.entry_point).startswith("gymnasium.envs.") and not spec.additional_wrappers)


def evaluate_policies(task_env: TaskEnv, policies: Policies, width: int, whole: bool = True) -> list[list[Episode]]:
    """Each policy drives `width` envs. If there are several, each has a seed for every one of its envs."""
    rngs = [np.random.default_rng(seeds[0]) if task_env.task.train.sample_actions else None for _, seeds in policies]
    unused = np.tile(task_env.actions.idle, (task_env.num_envs - width * len(policies), 1))

    def player(obs: np.ndarray, *_: np.ndarray) -> np.ndarray:
        chosen, masks = [], task_env.masks
        for at, (policy, _seeds) in enumerate(policies):
            own = slice(at * width, (at + 1) * width)
            chosen.append(
                task_env.actions.decode(policy.act(obs[own], rngs[at], None if masks is None else masks[own]))
            )
        return np.concatenate([*chosen, unused.astype(chosen[0].dtype)])

    played = iter(play(task_env, [seed for _, seeds in policies for seed in seeds], player, "policy", whole))
    return [list(islice(played, len(seeds))) for _, seeds in policies]


def representative(episodes: Sequence[Episode], count: int = KEPT_EPISODES) -> list[Episode]:
    """A few episodes, evenly from the best by the measures to the worst."""
    whole = [episode for episode in episodes if not episode.outcome.lost] or episodes
    ranked = sorted(whole, key=lambda episode: episode.merit, reverse=True)
    return [ranked[index] for index in evenly(len(ranked), count)]


def choose_checkpoints(log: TrainingLog, rule: str) -> tuple[Evaluation, Evaluation]:
    """The checkpoint to keep by the `rule` of `parts.checkpoint`, and the best by the measures, however early."""
    returns = {point.step: point.own_return for point in log.curve if point.own_return is not None}

    def by_measures(earlier: Evaluation, later: Evaluation) -> Evaluation:
        return earlier if rank({"later": later.result, "earlier": earlier.result})[0] == "earlier" else later

    def by_rule(earlier: Evaluation, later: Evaluation) -> Evaluation:
        if rule == "own-return":
            return earlier if returns.get(earlier.step, -np.inf) > returns.get(later.step, np.inf) else later
        is_late = earlier.step > LAST_QUARTER * log.env_steps
        return by_measures(earlier, later) if rule == "measures" and is_late else later

    return reduce(by_rule, log.evaluations), reduce(by_measures, log.evaluations)
