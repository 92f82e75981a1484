"""Playing policies on seeded episodes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from itertools import islice

import numpy as np

from ..data.episodes import Episode
from ..data.policy import NumpyPolicy
from ..envs import processes
from ..envs.make import make_task_env
from ..envs.task_env import TaskEnv, play
from ..task.settings import Task
from .plan import trains_together

KEPT_EPISODES = 6
# All the steps of one batch of episodes are held in memory.
_STEPS_AT_ONCE = 160_000
_WIDEST = 128

# A policy, and the seeds of its episodes.
Entrant = tuple[NumpyPolicy, Sequence[int]]


class Arena:
    """A world in which up to `members` policies play `episodes` each: side by side if they train so.

    Otherwise one policy has `width` envs.
    """

    def __init__(self, task: Task, members: int, episodes: int, width: int, reads: Collection[str] | None) -> None:
        self._width = min(episodes, _WIDEST if trains_together(task) else width)
        self._width = min(self._width, processes.WIDEST) if task.train.sim == "processes" else self._width
        fitting = _STEPS_AT_ONCE // (episodes * (task.horizon or 1)) if self._width == episodes else 1
        self._at_once = min(max(fitting, 1), members)
        self._world = make_task_env(task, self._width * self._at_once, reads)

    def play(self, entrants: Sequence[Entrant], beat: Callable[[], None]) -> Iterator[list[Episode]]:
        for first in range(0, len(entrants), self._at_once):
            yield from _play_together(self._world, entrants[first : first + self._at_once], self._width, beat)

    def close(self) -> None:
        self._world.sim.close()


def play_held_out(task: Task, entrants: Sequence[Entrant], beat: Callable[[], None]) -> Iterator[list[Episode]]:
    """A user's own env is played as they will play it: one new copy, and one episode after another.

    It may walk through its levels in order or keep a curriculum, and many copies would each show only its beginning.
    """
    if task.train.sim in ("generic", "processes"):
        for network, seeds in entrants:
            with closing((task_env := make_task_env(task, 1, ())).sim):
                yield evaluate(task_env, network, seeds, beat)
    else:
        with closing(Arena(task, len(entrants), len(entrants[0][1]), task.train.envs or 32, ())) as arena:
            yield from arena.play(entrants, beat)


def evaluate(task_env: TaskEnv, network: NumpyPolicy, seeds: Sequence[int], beat: Callable[[], None]) -> list[Episode]:
    return _play_together(task_env, [(network, seeds)], task_env.num_envs, beat)[0]


def _play_together(
    task_env: TaskEnv, entrants: Sequence[Entrant], width: int, beat: Callable[[], None]
) -> list[list[Episode]]:
    """Each entrant drives `width` envs. If there are several, each has a seed for every one of its envs."""
    rngs = [np.random.default_rng(seeds[0]) if task_env.task.train.sample_actions else None for _, seeds in entrants]
    unused = np.tile(task_env.actions.idle, (task_env.num_envs - width * len(entrants), 1))

    def player(obs: np.ndarray, *_: np.ndarray) -> np.ndarray:
        chosen = [
            task_env.actions.decode(network.act(obs[at * width : (at + 1) * width], rngs[at]))
            for at, (network, _) in enumerate(entrants)
        ]
        return np.concatenate([*chosen, unused.astype(chosen[0].dtype)])

    played = iter(play(task_env, [seed for _, seeds in entrants for seed in seeds], player, "policy", beat))
    return [list(islice(played, len(seeds))) for _, seeds in entrants]


def spread(episodes: Sequence[Episode], count: int = KEPT_EPISODES) -> list[Episode]:
    """A few episodes, evenly from the best by the measures to the worst."""
    whole = [episode for episode in episodes if not episode.outcome.lost] or episodes
    ranked = sorted(whole, key=lambda episode: episode.outcome.merit, reverse=True)
    return [ranked[index] for index in np.unique(np.linspace(0, len(ranked) - 1, count).round().astype(int))]
