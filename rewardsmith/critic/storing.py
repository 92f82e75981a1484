"""A bank on disk: its episodes, and beside them their loops, which take every field to find."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core import episodes as store
from ..core.episodes import Episode
from ..runs.layout import EPISODES, LOOPS
from .loops import Loop, find_loops

# What the checks read, whatever the reward reads.
_ALWAYS = ("terminated", "success")


def save_bank(episodes: Sequence[Episode], folder: Path) -> None:
    store.save(episodes, folder / EPISODES)
    (folder / LOOPS).write_text(json.dumps([find_loops(episode) for episode in episodes]))


def load_bank(folders: Iterable[Path], names: Iterable[str] | None) -> tuple[list[Episode], list[list[Loop]]]:
    wanted = None if names is None else [*names, *_ALWAYS]
    episodes, loops = [], []
    for folder in folders:
        episodes += store.load(folder / EPISODES, wanted)
        loops += [[Loop(*loop) for loop in own] for own in json.loads((folder / LOOPS).read_bytes())]
    return episodes, loops
