"""Playing a list of episodes to their ends, each from its own seed."""

from collections.abc import Callable, Sequence

import numpy as np

from ..core.episodes import Episode
from ..core.outcomes import Outcome
from .sim import Arrays
from .world import World

# From the policy's input, each env's step count and the index of its episode, to the rows to apply.
Player = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def play(world: World, seeds: Sequence[int], player: Player, source: str, beat: Callable[[], None]) -> list[Episode]:
    """One episode for each seed, in order. All are played out, so short ones are not favoured."""
    count = world.num_envs
    playing = np.minimum(np.arange(count), len(seeds) - 1)
    live = np.arange(count) < len(seeds)
    world.reset([seeds[index] for index in playing])
    starts: dict[int, Arrays] = {}
    steps: list[Arrays] = []
    scores: list[np.ndarray] = []
    ended: dict[int, tuple[int, int, Outcome]] = {}
    waiting = iter(range(count, len(seeds)))
    while live.any():
        moved = world.step(player(world.obs, world.state.step, playing), None if live.all() else live)
        # The start is taken only now, as the first step fills in the fields that a reset does not give.
        for env in np.flatnonzero((moved.s.step == 1) & live).tolist():
            starts[int(playing[env])] = {name: rows[env : env + 1].copy() for name, rows in vars(moved.prev).items()}
        steps.append(vars(moved.s))
        scores.append(np.zeros(count) if moved.score is None else moved.score)
        finished = np.flatnonzero(moved.done & live)
        for env in finished.tolist():
            ended[int(playing[env])] = env, len(steps), world.outcome(env)
            following = next(waiting, None)
            live[env] = following is not None
            playing[env] = playing[env] if following is None else following
        if len(again := finished[live[finished]]):
            world.restart(again, [seeds[index] for index in playing[again]])
        beat()
    columns = {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]}
    paid = np.stack(scores, axis=1)
    episodes = []
    for index, (env, end, outcome) in sorted(ended.items()):
        span = env, slice(end - outcome.length, end)
        rows = {name: np.concatenate([starts[index][name], column[span]]) for name, column in columns.items()}
        episodes.append(Episode(source, int(seeds[index]), outcome, rows, paid[span].copy()))
    return episodes
