"""An exploration's results as a file, which spares later probes of the same task the search."""

import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..core import episodes as store
from ..envs.world import World
from ..runs.layout import LEADS
from .explore import Found
from .scripts import Script, actions_of, play_scripts


def save_leads(found: Sequence[Found], folder: Path) -> None:
    ends = [replace(episode, source=name) for start in found for name, episode in start.poor.items()]
    store.save([*(episode for start in found for episode in start.bests), *ends], folder / LEADS)


def load_leads(path: Path, world: World, beat: Callable[[], None]) -> list[Found] | None:
    """None if the file is damaged, or if its episodes now play out otherwise: the env may import files that changed."""
    try:
        episodes = store.load(path, ["action", "success"])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    found: dict[int, Found] = {}
    for episode in episodes:
        start = found.setdefault(episode.seed, Found(episode.seed))
        if episode.source == "explored":
            start.bests.append(episode)
        else:
            start.poor[episode.source] = episode
    ends = [episode for start in found.values() for episode in (start.bests[-1], *start.poor.values())]
    if actions_of(ends[0]).shape[1] != len(world.actions.low):
        return None
    again = play_scripts(world, [Script("", episode.seed, actions_of(episode)) for episode in ends], beat)
    return list(found.values()) if [e.outcome for e in again] == [e.outcome for e in ends] else None
