"""The episode bank: a bounded store of good, poor and counterfactual episodes, on which rewards are re-scored."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..data import episodes as store
from ..data.episodes import Episode, evenly
from ..envs.task_env import TaskEnv
from ..runs.layout import EPISODES, LOOPS
from .counterfactuals import Loop, find_loops, play_counterfactuals
from .explore import ActionSequence, Exploration, actions_of, play_sequences, progress

# Each holds for the explored part of a bank, and again for its trained part.
MOST_STEPS = 40_000
MOST_BYTES = 48 * 2**20
_EPISODES_FOR_A_START = 26
# What the checks read, whatever the reward reads.
_ALWAYS = ("terminated", "success")


def starts_that_fit(horizon: int) -> int:
    return int(np.clip(MOST_STEPS // (2 * _EPISODES_FOR_A_START * horizon), 1, 5))


def record_exploration(task_env: TaskEnv, found: Sequence[Exploration]) -> list[Episode]:
    """Play what the explorer found again with every field, and the counterfactuals of its best."""
    sequences = []
    for start in found:
        chosen = [start.bests[at] for at in evenly(len(start.bests), 4)]
        sequences += [ActionSequence("explored", start.seed, actions_of(episode)) for episode in reversed(chosen)]
        sequences += [ActionSequence(name, start.seed, actions_of(episode)) for name, episode in start.poor.items()]
    bests = [start.bests[-1] for start in found]
    return play_sequences(task_env, sequences) + play_counterfactuals(task_env, bests) if found else []


def new_records(trained: Sequence[Episode], bank: Sequence[Episode], horizon: int) -> list[Episode]:
    """The best newly trained episodes, from different starts, if they beat all that has counterfactuals already."""
    covered = {episode.seed for episode in bank if episode.source == "idle"}
    bar = max((progress(episode, horizon) for episode in bank if episode.seed in covered), default=(-1,))
    better = sorted((e for e in trained if progress(e, horizon) > bar), key=lambda e: progress(e, horizon))
    return list({episode.seed: episode for episode in better}.values())[-starts_that_fit(horizon) :][-2:]


def bounded(episodes: Sequence[Episode]) -> list[Episode]:
    """As many as fit, taking turns among the kinds so that none is crowded out. Earlier ones go first."""
    turns: Counter[tuple[str, str]] = Counter()
    order = []
    episodes = [episode for episode in episodes if not episode.outcome.lost] or episodes
    for at, episode in enumerate(episodes):
        kind = episode.source.split()[0], episode.outcome.ending
        turns[kind] += 1
        order.append((turns[kind], at))
    kept, steps, size = [], 0, 0
    for turn, at in sorted(order):
        steps, size = steps + len(episodes[at]), size + episodes[at].nbytes
        # One of each kind is kept whatever its size, or a long horizon would leave nothing to compare.
        if turn > 1 and (steps > MOST_STEPS or size > MOST_BYTES):
            break
        kept.append(at)
    return [episodes[at] for at in sorted(kept)]


def save_bank(episodes: Sequence[Episode], folder: Path) -> None:
    store.save(episodes, folder / EPISODES)
    (folder / LOOPS).write_text(json.dumps([find_loops(episode) for episode in episodes]))


def load_bank(folders: Iterable[Path], names: Iterable[str] | None) -> tuple[list[Episode], list[list[Loop]]]:
    """The episodes with the fields `names`, or with all, and the loops of each."""
    wanted = None if names is None else [*names, *_ALWAYS]
    episodes, loops = [], []
    for folder in folders:
        episodes += store.load(folder / EPISODES, wanted)
        loops += [[Loop(*loop) for loop in own] for own in json.loads((folder / LOOPS).read_bytes())]
    return episodes, loops
