"""Episodes: what the measures say of them, how they are stored, and what a reward would have paid in them."""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import REDO, InputError
from ..reward.program import Memory, Reward, State, Terms
from ..status import heartbeat
from ..task.settings import Measure, Rule
from .metrics import Result, mean_rules

# A prime, so that a batch is never mistaken for another axis of a field.
CHUNK = 509
# The sources of episodes that no env played.
CONSTRUCTED = ("standing", "repeated loop")


@dataclass(frozen=True)
class Outcome:
    """One finished episode. A measure that the task lacks is None. A `lost` one ended in an exception.

    `rules` has the value of each of the task's rules, or None where that is not finite. `horizon` tells a time limit
    from an earlier truncation. It is no field, as an export's `info["outcome"]` holds exactly the fields.
    """

    length: int
    success: bool | None
    success_at_end: bool | None
    failed: bool | None
    score: float | None
    native_return: float
    terminated: bool
    lost: bool = False
    rules: dict[str, float | None] = field(default_factory=dict, compare=False)
    horizon: InitVar[int | None] = None

    def __post_init__(self, horizon: int | None) -> None:
        object.__setattr__(self, "horizon", horizon)

    @property
    def cut_short(self) -> bool:
        """Whether the env truncated it before the horizon."""
        return not (self.terminated or self.lost) and self.length < (vars(self)["horizon"] or 0)

    @property
    def ending(self) -> str:
        if self.lost:
            return "lost"
        if self.success:
            return "succeeded"
        if self.failed:
            return "failed"
        return "terminated" if self.terminated else "truncated" if self.cut_short else "timed out"

    @property
    def score_is_void(self) -> bool:
        """With no test of success, an episode that failed ranks below all others, whatever it scored."""
        return self.success is None and bool(self.failed)

    @property
    def merit(self) -> tuple[bool, float]:
        """Sorts episodes as the measures do, worst first."""
        good = not (self.failed or self.lost) if self.success is None else self.success
        return good, -np.inf if self.score is None or np.isnan(self.score) else self.score


class Fold:
    """The mean, sum, last, max or min of a value over the current episode in each of N envs."""

    def __init__(self, by: str, num_envs: int) -> None:
        self._by, self._start = by, {"max": -np.inf, "min": np.inf}.get(by, 0.0)
        self.folded = np.full(num_envs, self._start)

    def add(self, values: np.ndarray) -> None:
        if self._by == "last":
            self.folded[:] = values
        else:
            {"max": np.maximum, "min": np.minimum}.get(self._by, np.add)(self.folded, values, out=self.folded)

    def value(self, env: int, length: int) -> float:
        return float(self.folded[env]) / (length if self._by == "mean" else 1)

    def restart(self, ids: np.ndarray) -> None:
        self.folded[ids] = self._start


class EpisodeTracker:
    """Running measures of the current episode in each of N envs."""

    def __init__(
        self, measure: Measure, num_envs: int, rules: Mapping[str, Rule] | None = None, horizon: int | None = None
    ) -> None:
        self._measure, self._rules, self._horizon = measure, rules, horizon
        self.rules = {name: Fold(rule.by, num_envs) for name, rule in (rules or {}).items()}
        self._streak = np.zeros(num_envs, np.int64)
        self._longest = np.zeros(num_envs, np.int64)
        self._failed = np.zeros(num_envs, bool)
        self._score = Fold(measure.score_by, num_envs)
        self._native = np.zeros(num_envs)

    @property
    def tallies(self) -> list[np.ndarray]:
        """All that it keeps, each with a row for each env."""
        folds = (self._score, *self.rules.values())
        return [self._streak, self._longest, self._failed, self._native, *(fold.folded for fold in folds)]

    def with_tallies(self, tallies: Sequence[np.ndarray]) -> "EpisodeTracker":
        other = EpisodeTracker(self._measure, 0, self._rules, self._horizon)
        other._streak, other._longest, other._failed, other._native, *folded = tallies
        for fold, values in zip((other._score, *other.rules.values()), folded, strict=True):
            fold.folded = values
        return other

    @property
    def held(self) -> np.ndarray:
        """Where success has been true for `hold` steps in a row, up to now."""
        return self._streak >= self._measure.hold

    def settled(self, lengths: np.ndarray) -> np.ndarray:
        """Where nothing that follows can change whether the episode succeeds, or the value of a rule."""
        measure = self._measure
        if self.rules:
            return np.zeros_like(self._failed)
        if measure.success_when == "always":
            return self._failed | (self._streak < lengths)
        return self._failed | (self.held & (measure.success_when == "any" and not measure.fail))

    def add_tests(self, success: np.ndarray | None, fail: np.ndarray | None) -> None:
        if success is not None:
            self._streak = (self._streak + 1) * success
            np.maximum(self._longest, self._streak, out=self._longest)
        if fail is not None:
            self._failed |= fail

    def add_scores(self, score: np.ndarray | None, native: np.ndarray) -> None:
        self._native += native
        if score is not None:
            self._score.add(score)

    def succeeded(self, lengths: Any, envs: int | slice = slice(None)) -> Any:
        streak, when = self._streak[envs], self._measure.success_when
        run = self._longest[envs] if when == "any" else streak if when == "end" else streak * (streak == lengths)
        return (run >= self._measure.hold) & (self._failed[envs] == 0)

    def outcome(self, env: int, length: int, terminated: bool, lost: bool = False) -> Outcome:
        measure, failed = self._measure, bool(self._failed[env])
        streak = int(self._streak[env])
        score = self._score.value(env, length)
        rules = {name: fold.value(env, length) for name, fold in self.rules.items()}
        sound = not (failed or lost)
        return Outcome(
            length=length,
            success=bool(self.succeeded(length, env)) and sound if measure.success else None,
            success_at_end=streak >= measure.hold and sound if measure.success else None,
            failed=failed if measure.fail else None,
            score=score if measure.score and not lost else None,
            native_return=float(self._native[env]),
            terminated=terminated,
            lost=lost,
            rules={name: value if np.isfinite(value) and not lost else None for name, value in rules.items()},
            horizon=self._horizon,
        )

    def restart(self, ids: np.ndarray) -> None:
        self._streak[ids] = self._longest[ids] = self._failed[ids] = self._native[ids] = 0
        for fold in (self._score, *self.rules.values()):
            fold.restart(ids)


def summarise(outcomes: Sequence[Outcome]) -> Result:
    """Means over at least one episode. A mean that is not finite is unknown."""

    whole = [outcome for outcome in outcomes if not outcome.lost] or outcomes

    def mean(name: str, among: Sequence[Outcome] = whole) -> float | None:
        value = np.mean([np.nan if getattr(o, name) is None else getattr(o, name) for o in among])
        return float(value) if np.isfinite(value) else None

    score = mean("score")
    endings = [outcome.ending for outcome in outcomes]
    return Result(
        episodes=len(outcomes),
        success=mean("success", outcomes),
        success_at_end=mean("success_at_end", outcomes),
        score=score,
        score_sd=None if score is None else float(np.std([o.score or 0.0 for o in whole])),
        native_return=mean("native_return"),
        length=mean("length") or 0.0,
        endings={name: endings.count(name) / len(endings) for name in sorted(set(endings))},
        fail_rate=mean("failed"),
        lost=endings.count("lost"),
        rules=mean_rules([outcome.rules for outcome in whole]),
    )


@dataclass(frozen=True, eq=False)
class Episode:
    """`rows` holds each field for the start and for every step. `source` says who played.

    Where they were recorded, `native` has the env's own reward at each step and `info` the numbers in its `info`. They
    are no fields, and `save` leaves them out.
    """

    source: str
    seed: int
    outcome: Outcome
    rows: dict[str, np.ndarray]
    scores: np.ndarray
    native: np.ndarray | None = None
    info: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.outcome.length

    @property
    def really_succeeded(self) -> bool:
        """In play. Where lasting is the goal, a constructed episode succeeds by standing frozen."""
        return bool(self.outcome.success) and self.source not in CONSTRUCTED

    @property
    def merit(self) -> tuple[bool, float, int]:
        """As its outcome's, and among equals the sooner success."""
        timed = self.outcome.success and "success" in self.rows
        return *self.outcome.merit, -int(np.argmax(self.rows["success"])) if timed else 0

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
            horizon = int(archive["fhorizon"][0]) if "fhorizon" in archive.files else None
        index, scores = json.loads(str(arrays.pop("_index"))), arrays.pop("_scores")
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
        raise InputError("corrupt", f"{path} is damaged. {REDO}") from None
    episodes, step = [], 0
    for number, entry in enumerate(index):
        outcome = Outcome(**entry["outcome"], horizon=horizon)
        rows = {name: array[step + number : step + number + outcome.length + 1] for name, array in arrays.items()}
        episodes.append(Episode(entry["source"], entry["seed"], outcome, rows, scores[step : step + outcome.length]))
        step += outcome.length
    return episodes


class TransitionBuffer:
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


def rescore(reward: Reward, episodes: Sequence[Episode], names: Iterable[str]) -> list[Terms]:
    """For each episode, each term at each step. `names` are the fields that the reward reads."""
    if not episodes:
        return []
    buffer = TransitionBuffer(episodes, names)
    paid: Terms = {}
    for steps, memory in buffer.batches(reward):
        for name, values in reward.terms(*buffer.states(steps), memory).items():
            if name not in paid:
                paid[name] = np.zeros(len(buffer.rows))
            paid[name][steps] = values
        heartbeat()
    spans = zip(buffer.starts, buffer.starts + buffer.lengths, strict=True)
    return [{name: values[start:end] for name, values in paid.items()} for start, end in spans]


def evenly(count: int, most: int) -> list[int]:
    """Up to `most` of the indices below `count`, evenly spaced from the first to the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int)).tolist()
