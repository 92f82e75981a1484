"""Stored episodes, and what a reward would have paid in them."""

import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from .errors import REDO, InputError
from .outcomes import Outcome
from .reward import Reward, Terms
from .state import Memory, State

# A prime, so that a batch is never mistaken for another axis of a field.
CHUNK = 509


@dataclass(frozen=True, eq=False)
class Episode:
    """`rows` holds each field for the start and for every step. `source` says who played."""

    source: str
    seed: int
    outcome: Outcome
    rows: dict[str, np.ndarray]
    scores: np.ndarray

    def __len__(self) -> int:
        return self.outcome.length

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.rows.values())


def save(episodes: Sequence[Episode], path: Path) -> None:
    """One NumPy archive with no pickles: each field's rows end to end, and a JSON index."""
    index = [{"source": e.source, "seed": e.seed, "outcome": asdict(e.outcome)} for e in episodes]
    arrays = {name: np.concatenate([e.rows[name] for e in episodes]) for name in episodes[0].rows}
    arrays.update(_index=np.array(json.dumps(index)), _scores=np.concatenate([e.scores for e in episodes]))
    # Prefixed, as a field may be named like a parameter of savez.
    np.savez(path, **{f"f{name}": array for name, array in arrays.items()})  # type: ignore[arg-type]


def load(path: Path, names: Iterable[str] | None = None) -> list[Episode]:
    """The episodes in a file, with all their fields or only `names`."""
    wanted = None if names is None else {*names, "step", "_index", "_scores"}
    try:
        with path.open("rb") as file, np.load(file) as archive:
            arrays = {name[1:]: archive[name] for name in archive.files if wanted is None or name[1:] in wanted}
        index, scores = json.loads(str(arrays.pop("_index"))), arrays.pop("_scores")
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
        raise InputError("corrupt", f"{path} is damaged. {REDO}") from None
    episodes, step = [], 0
    for number, entry in enumerate(index):
        outcome = Outcome(**entry["outcome"])
        rows = {name: array[step + number : step + number + outcome.length + 1] for name, array in arrays.items()}
        episodes.append(Episode(entry["source"], entry["seed"], outcome, rows, scores[step : step + outcome.length]))
        step += outcome.length
    return episodes


class Tape:
    """Episodes end to end, so that any batch of their transitions is one gather. Step `i` is row `rows[i]`."""

    def __init__(self, episodes: Sequence[Episode], names: Iterable[str]) -> None:
        self.lengths = np.array([len(episode) for episode in episodes])
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.rows = np.arange(self.lengths.sum()) + np.repeat(np.arange(len(episodes)) + 1, self.lengths)
        self._arrays = {name: np.concatenate([e.rows[name] for e in episodes]) for name in {*names, "step"}}

    def states(self, steps: np.ndarray) -> tuple[State, State]:
        """`s` and `prev` for these steps."""
        after = self.rows[steps]
        s, prev = (State({name: a[rows] for name, a in self._arrays.items()}) for rows in (after, after - 1))
        return s, prev

    def batches(self, reward: Reward) -> Iterator[tuple[np.ndarray, Memory]]:
        """Every step once, with its memory. The caller must run the reward on each batch before the next."""
        if not reward.remembers:
            for start in range(0, len(self.rows), CHUNK):
                steps = np.arange(start, min(start + CHUNK, len(self.rows)))
                yield steps, reward.memory(len(steps))
            return
        live, memory = np.arange(len(self.lengths)), reward.memory(len(self.lengths))
        for step in range(self.lengths.max()):
            going = np.flatnonzero(self.lengths[live] > step)
            if len(going) < len(live):
                live, memory = live[going], memory._rows(going)
            yield self.starts[live] + step, memory


def rescore(reward: Reward, episodes: Sequence[Episode], names: Iterable[str], beat: Callable[[], None]) -> list[Terms]:
    """For each episode, each term at each step. `names` are the fields that the reward reads."""
    if not episodes:
        return []
    tape = Tape(episodes, names)
    paid: Terms = {}
    for steps, memory in tape.batches(reward):
        for name, values in reward.terms(*tape.states(steps), memory).items():
            if name not in paid:
                paid[name] = np.zeros(len(tape.rows))
            paid[name][steps] = values
        beat()
    spans = zip(tape.starts, tape.starts + tape.lengths, strict=True)
    return [{name: values[start:end] for name, values in paid.items()} for start, end in spans]


def discounted(values: np.ndarray, gamma: float) -> float:
    return float(values @ gamma ** np.arange(len(values)))
