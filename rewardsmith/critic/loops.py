"""Counterfactuals from states that recur exactly: an episode that could have gone round the same loop for ever."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.episodes import Episode

LONGEST_LOOP = 12
_NOT_STATE = {"action", "step", "truncated"}


class Loop(NamedTuple):
    """Row `end` of an episode repeats its row `start`."""

    start: int
    end: int


def find_loops(episode: Episode) -> list[Loop]:
    """Each distinct loop, where it is first seen. Needs all the episode's fields."""
    parts = [rows.reshape(len(rows), -1) for name, rows in episode.rows.items() if name not in _NOT_STATE]
    states = [row.tobytes() for row in np.concatenate(parts, axis=1, dtype=float)]
    over = np.flatnonzero(episode.rows["terminated"] | episode.rows.get("success", False))
    last: dict[bytes, int] = {}
    found: dict[tuple[frozenset[bytes], bytes], Loop] = {}
    for row, state in enumerate(states[: over[0] if len(over) else None]):
        if state in last and row - last[state] <= LONGEST_LOOP:
            start = last[state]
            actions = np.sort(episode.rows["action"][start + 1 : row + 1], axis=0).tobytes()
            found.setdefault((frozenset(states[start:row]), actions), Loop(start, row))
        last[state] = row
    return list(found.values())


def best_loops(loops: list[Loop], rewards: np.ndarray, gamma: float) -> Iterator[tuple[float, Loop]]:
    """The standstill and the longer loop that seem to pay most, each with an estimate of its worth."""
    so_far = np.concatenate([[0.0], np.cumsum(rewards * gamma ** np.arange(len(rewards)))])

    def worth(loop: Loop) -> float:
        return so_far[loop.start] + gamma**loop.start * rewards[loop.start : loop.end].mean() / max(1 - gamma, 1e-3)

    for still in (True, False):
        if kind := [loop for loop in loops if (loop.end - loop.start == 1) == still]:
            yield worth(best := max(kind, key=worth)), best


def spliced(episode: Episode, loop: Loop, horizon: int) -> Episode:
    """The episode up to the loop, and then the loop until time runs out."""
    steps = np.arange(horizon + 1)
    at = np.where(steps <= loop.start, steps, loop.start + 1 + (steps - loop.start - 1) % (loop.end - loop.start))
    rows = {**{name: values[at] for name, values in episode.rows.items()}, "step": steps, "truncated": steps == horizon}
    no = None if episode.outcome.success is None else False
    outcome = replace(episode.outcome, length=horizon, success=no, success_at_end=no, score=None, terminated=False)
    source = "waiting" if loop.end - loop.start == 1 else "back and forth"
    return Episode(source, episode.seed, outcome, rows, episode.scores[at[1:] - 1])
