"""A policy's motion as a table, in enough detail that the next reward can lead other seeds to it."""

from collections.abc import Sequence

import numpy as np

from ..data.description import Description
from ..data.episodes import Episode
from ..data.events import find_tracks

ROWS, MOST_COLUMNS = 8, 10
SHORTEST_CYCLE, REPEATS = 4, 0.4


def cycle_length(actions: np.ndarray) -> int | None:
    """The lag at which the actions best repeat, after they have first parted from themselves."""
    centred = actions - actions.mean(axis=0)
    power = float((centred**2).sum())
    if power == 0 or len(actions) < 3 * SHORTEST_CYCLE:
        return None
    lags = np.arange(1, len(actions) // 2)
    alike = np.array([(centred[lag:] * centred[:-lag]).sum() / power for lag in lags])
    alike[np.minimum.accumulate(alike) > 0] = 0
    best = int(alike.argmax())
    return int(lags[best]) if alike[best] > REPEATS and lags[best] >= SHORTEST_CYCLE else None


def describe_motion(episode: Episode, env: Description, fields: Sequence[str]) -> list[str]:
    """The last cycle of a gait, or else the whole episode."""
    if env.discrete or len(episode) < ROWS:
        return []
    actions = episode.rows["action"].reshape(len(episode) + 1, -1)
    cycle = cycle_length(actions[len(actions) // 4 :])
    steps = np.unique(
        np.linspace(len(episode) - (cycle or len(episode) - 1), len(episode), ROWS + 1).round().astype(int)
    )
    joints = [name for name in env.names if name.endswith("_qpos") and name in episode.rows]
    tracks = find_tracks(episode, env, [*joints, *fields])[0][:MOST_COLUMNS]
    title = (
        f"That episode repeats a cycle of {cycle} steps. This is the last:" if cycle else "That episode, evenly spaced:"
    )
    rows = [
        [str(step), *(f"{track.values[step]:.2f}" for track in tracks), " ".join(f"{a:.1f}" for a in actions[step])]
        for step in steps
    ]
    return [title, *(" | ".join(row) for row in [["step", *(track.name for track in tracks), "action"], *rows])]
