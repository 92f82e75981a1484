"""Playing whole episodes of a task from given seeds, and recording them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..data.episodes import Episode, Outcome
from .sim import Arrays, KeepsInfo
from .task_env import TaskEnv

_MOST_INFO_KEYS = 128

# From the policy's input, each env's step count and the index of its episode, to the rows to apply.
Player = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def play(task_env: TaskEnv, seeds: Sequence[int], player: Player, source: str, whole: bool = True) -> list[Episode]:
    """One episode for each seed, in order. All are played out, so short ones are not favoured.

    Unless they are wanted `whole`, each ends once it is settled whether it succeeds, and its score means nothing.
    """
    count = task_env.num_envs
    if len(seeds) > count and not task_env.task.probed.resets_singly:

        def wave(first: int) -> list[Episode]:
            own = seeds[first : first + count]
            return play(task_env, own, lambda obs, step, index: player(obs, step, first + index), source, whole)

        return [episode for first in range(0, len(seeds), count) for episode in wave(first)]
    playing = np.minimum(np.arange(count), len(seeds) - 1)
    live = np.arange(count) < len(seeds)
    task_env.reset([seeds[index] for index in playing])
    starts: dict[int, Arrays] = {}
    steps: list[Arrays] = []
    scores: list[np.ndarray] = []
    ended: dict[int, tuple[int, int, Outcome]] = {}
    waiting = iter(range(count, len(seeds)))
    paid: list[list[tuple[float, dict[str, float]]]] = [[] for _ in seeds]
    while live.any():
        transition = task_env.step(player(task_env.obs, task_env.state.step, playing), None if live.all() else live)
        # The start is taken only now, as the first step fills in the fields that a reset does not give.
        for env in np.flatnonzero((transition.s.step == 1) & live).tolist():
            starts[int(playing[env])] = {
                name: rows[env : env + 1].copy() for name, rows in vars(transition.prev).items()
            }
        steps.append(vars(transition.s))
        scores.append(np.zeros(count) if transition.score is None else transition.score)
        if task_env.records_native:
            ids, sim = np.flatnonzero(live).tolist(), task_env.sim
            infos = sim.info_numbers(ids) if isinstance(sim, KeepsInfo) else [{}] * len(ids)
            for env, info in zip(ids, infos, strict=True):
                paid[playing[env]].append((float(transition.native_reward[env]), info))
        finished = np.flatnonzero((transition.done if whole else transition.done | task_env.settled) & live)
        for env in finished.tolist():
            ended[int(playing[env])] = env, len(steps), task_env.outcome(env)
            following = next(waiting, None)
            live[env] = following is not None
            playing[env] = playing[env] if following is None else following
        if len(again := finished[live[finished]]):
            task_env.restart(again, [seeds[index] for index in playing[again]])
    columns = {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]}
    all_scores = np.stack(scores, axis=1)
    episodes = []
    for index, (env, end, outcome) in sorted(ended.items()):
        span = env, slice(end - outcome.length, end)
        rows = {name: np.concatenate([starts[index][name], column[span]]) for name, column in columns.items()}
        episode = Episode(source, int(seeds[index]), outcome, rows, all_scores[span].copy())
        episodes.append(_with_native(episode, paid[index]) if paid[index] else episode)
    return episodes


def _with_native(episode: Episode, paid: list[tuple[float, dict[str, float]]]) -> Episode:
    """A key that a step's `info` lacks counts as 0 there."""
    rewards, infos = zip(*paid, strict=True)
    keys = list(dict.fromkeys(key for info in infos for key in info))[:_MOST_INFO_KEYS]
    columns = {key: np.array([info.get(key, 0.0) for info in infos]) for key in keys}
    return replace(episode, native=np.array(rewards), info=columns)
