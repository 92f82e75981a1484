"""The bank: a bounded store of contrasting episodes, on which rewards are judged without training."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..core.episodes import Episode
from ..envs.world import World
from .contrasts import play_contrasts
from .explore import Found, promise
from .scripts import Script, actions_of, play_scripts

# Each holds for the explored part of a bank, and again for its trained part.
MOST_STEPS = 40_000
MOST_BYTES = 48 * 2**20
_EPISODES_FOR_A_START = 26


def starts_that_fit(horizon: int) -> int:
    return int(np.clip(MOST_STEPS // (2 * _EPISODES_FOR_A_START * horizon), 1, 5))


def record_exploration(world: World, found: Sequence[Found], beat: Callable[[], None]) -> list[Episode]:
    """Play what the explorer found again with every field, and the alternatives to its best."""
    scripts = []
    for start in found:
        chosen = [start.bests[at] for at in np.unique(np.linspace(0, len(start.bests) - 1, 4).round().astype(int))]
        scripts += [Script("explored", start.seed, actions_of(episode)) for episode in reversed(chosen)]
        scripts += [Script(name, start.seed, actions_of(episode)) for name, episode in start.poor.items()]
    leads = [start.bests[-1] for start in found]
    return play_scripts(world, scripts, beat) + play_contrasts(world, leads, beat) if found else []


def new_leads(trained: Sequence[Episode], bank: Sequence[Episode], horizon: int) -> list[Episode]:
    """The best newly trained episodes, from different starts, if they beat all that has alternatives already."""
    contrasted = {episode.seed for episode in bank if episode.source == "idle"}
    bar = max((promise(episode, horizon) for episode in bank if episode.seed in contrasted), default=(-1,))
    better = sorted((e for e in trained if promise(e, horizon) > bar), key=lambda e: promise(e, horizon))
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


def credited(episodes: Sequence[Episode], candidate: str) -> list[Episode]:
    return [replace(episode, source=f"policy {candidate}") for episode in episodes]
