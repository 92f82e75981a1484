"""Playing a policy on seeded episodes."""

from collections.abc import Callable, Sequence

import numpy as np

from ..core.episodes import Episode
from ..core.policy import Network
from ..envs.play import play
from ..envs.world import World

KEPT_EPISODES = 6


def evaluate(world: World, network: Network, seeds: Sequence[int], beat: Callable[[], None]) -> list[Episode]:
    rng = np.random.default_rng(seeds[0]) if world.task.train.sample_actions else None
    return play(world, seeds, lambda obs, *_: world.actions.decode(network.act(obs, rng)), "policy", beat)


def spread(episodes: Sequence[Episode], count: int = KEPT_EPISODES) -> list[Episode]:
    """A few episodes, evenly from the best by the measures to the worst."""
    ranked = sorted(episodes, key=lambda episode: episode.outcome.merit, reverse=True)
    return [ranked[index] for index in np.unique(np.linspace(0, len(ranked) - 1, count).round().astype(int))]
