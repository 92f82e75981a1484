"""The successful episodes of the bank: choosing a clean one, and telling it to the designer."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

import numpy as np

from ..data import episodes as store
from ..data.description import Description
from ..data.episodes import CONSTRUCTED, Episode
from ..data.events import describe_events
from ..data.relevance import fields_to_trace
from ..runs.layout import EPISODES

MOST_SUCCESSES = 6
LONGEST_TRACE = 2000
# By the first word of an episode's source.
_PLAYERS = {"guide": "a rough controller", "policy": "a trained policy"}


def load_successes(folders: Iterable[Path], names: Iterable[str]) -> list[Episode]:
    """Those that were really played, with the fields `names`."""
    wanted = [*names, "action", "success", "terminated"]
    episodes = (episode for folder in folders for episode in store.load(folder / EPISODES, wanted))
    return [e for e in episodes if e.outcome.success and e.source not in CONSTRUCTED]


def is_skilled(episode: Episode) -> bool:
    """Whether a guide or a policy played it, and not a blind search."""
    return episode.source.startswith(tuple(_PLAYERS))


def arrival(episode: Episode, env: Description) -> int:
    """The step at which a successful episode has done what the test asks."""
    measure = env.task.measure
    flags = episode.rows["success"].astype(bool)
    steps = np.arange(len(flags))
    streaks = steps - np.maximum.accumulate(np.where(flags, 0, steps))
    if measure.success_when == "always":
        return len(episode)
    if measure.success_when == "end":
        return len(episode) - int(streaks[-1]) + measure.hold
    return int(np.argmax(streaks >= measure.hold))


def cleanest(successes: Sequence[Episode], env: Description) -> list[Episode]:
    """A few from different starts. First comes a quick and smooth one, but not one whose start made it easy."""
    if not successes:
        return []
    quickest: dict[int, int] = {}
    for episode in successes:
        quickest[episode.seed] = min(quickest.get(episode.seed, len(episode)), arrival(episode, env))
    easy = median(quickest.values()) / 2

    def cost(episode: Episode) -> tuple[bool, bool, bool, float]:
        steps = arrival(episode, env)
        actions = episode.rows["action"][1 : steps + 1].astype(float)
        changes = np.abs(np.diff(actions, axis=0))
        jerk = float((changes > 0 if env.discrete else changes / (np.abs(actions).max() or 1.0)).sum()) / actions.size
        return not is_skilled(episode), steps < easy, not episode.outcome.success_at_end, steps * (1 + 4 * jerk)

    by_start: dict[int, Episode] = {}
    for episode in sorted(successes, key=cost):
        by_start.setdefault(episode.seed, episode)
    return list(by_start.values())[:MOST_SUCCESSES]


def played_by(episode: Episode) -> str:
    player = next((who for word, who in _PLAYERS.items() if episode.source.startswith(word)), None)
    return f"played by {player}" if player else "found by a blind search, so it may take needless detours"


def trace(
    episode: Episode, env: Description, fields: Sequence[str], terms: dict[str, np.ndarray] | None = None, most: int = 8
) -> list[str]:
    """Its events as a list. If that is long, it is told by fewer fields."""
    while True:
        lines = describe_events(episode, env, fields, terms, most)
        if len("".join(lines)) <= LONGEST_TRACE * most // 8 or len(fields) <= 3:
            return [f"- {line}" for line in lines]
        fields = fields[: min(len(fields) * 3 // 4, 12)]


def describe_success(env: Description, bank: Iterable[Path]) -> str:
    """For the designer's prompts, if the method shows such things and the folders `bank` hold a success."""
    task = env.task
    if not (task.measure.success and task.parts.prompts == "guided" and task.parts.show_measures):
        return ""
    fields = fields_to_trace(env)
    for episode in cleanest(load_successes(bank, fields), env)[:1]:
        title = f"This one was {played_by(episode)}. Each line has the values that changed, as they are at its end."
        return "\n".join([title, "", *trace(episode, env, fields)])
    return ""
