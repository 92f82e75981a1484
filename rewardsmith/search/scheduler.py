"""Which trials train next, and how far.

`run_trials` is the one loop behind racing, retrials, confirmation, tuning and ablation. A scheduling rule is a
`Scheduler`. Resuming tells it the stored results again, so it must decide by results alone, never by their timing.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from ..data.metrics import Result
from ..rl.config import can_pause, trains_together
from ..stats.ranking import is_better
from ..task.settings import SearchSettings, Task
from .jobs import JobClient
from .trials import Trial, train_slice

# A trial that is not raced pauses about this often, up to `_MOST_SLICES` in all, so that a kill loses little.
_SLICE_STEPS = 1_000_000
_MOST_SLICES = 4


class Scheduler(Protocol):
    # Each trial as it last stood, by its folder.
    trials: dict[Path, Trial]

    def ask(self) -> Iterable[tuple[Trial, float]]:
        """Each trial that can go on now, and the share of its budget to train up to. None of them may be running."""

    def tell(self, trial: Trial) -> None:
        """A trial that was asked for has come that far, or has a `fault`."""


def run_trials(jobs: JobClient, scheduler: Scheduler, peak: bool = False) -> None:
    """Train what the scheduler asks for, until nothing is running and it asks for no more."""
    running: set[Future[list[Trial]]] = set()
    while True:
        for trials, until in _batches(scheduler.ask(), jobs.env.task):
            running.add(jobs.threads.submit(train_slice, jobs, trials, until, peak))
        if not running:
            return
        done, running = wait(running, return_when=FIRST_COMPLETED)
        for future in done:
            for trial in future.result():
                trial.warn_of_steps(jobs.env.task)
                scheduler.tell(trial)


class FixedBudget:
    """Trains each trial up to the last of `pauses`, whatever the others do. An external trainer goes straight there."""

    def __init__(self, trials: Iterable[Trial], pauses: Sequence[float]) -> None:
        self.trials = {trial.folder: trial for trial in trials}
        self._pauses, self._ready = pauses, list(self.trials.values())

    def ask(self) -> Iterator[tuple[Trial, float]]:
        ready, self._ready = self._ready, []
        for trial in ready:
            if not trial.fault and (ahead := [pause for pause in self._pauses if not trial.has_reached(pause)]):
                yield trial, ahead[-1 if trial.config.external else 0]

    def tell(self, trial: Trial) -> None:
        self.trials[trial.folder] = trial
        self._ready.append(trial)


@dataclass(frozen=True)
class Cut:
    """At this `share` of the budget, the trials were ranked so by the names of their folders, and some were `kept`."""

    share: float
    ranking: list[str]
    kept: list[str]


class SuccessiveHalving:
    """All trials train to the first of `rungs`, the better share `keep` of them to the next, and so on.

    `entrants` may still be arriving, so that one trains while a model writes the next. `order` ranks those at a rung,
    best first. `on_slice` hears of each slice, and `cuts` is the log of the decisions. An external trainer cannot
    pause, so its trials all go to the last rung.
    """

    def __init__(
        self,
        entrants: Iterable[Trial],
        rungs: Sequence[float],
        keep: float,
        order: Callable[[Sequence[Trial]], list[Trial]],
        on_slice: Callable[[Trial], None],
    ) -> None:
        self._entrants, self._rungs, self._keep = iter(entrants), rungs, keep
        self._order, self._on_slice = order, on_slice
        self._rung_of: dict[Path, int] = {}
        self._running = 0
        self.trials: dict[Path, Trial] = {}
        self.cuts: list[Cut] = []

    def ask(self) -> Iterator[tuple[Trial, float]]:
        for trial in self._entrants:
            yield self._promote(trial, len(self._rungs) - 1 if trial.config.external else 0)
        sound = [trial for trial in self.trials.values() if not trial.fault]
        if self._running or not sound:
            return
        # If all the leaders break, the race falls back on those at the rung before.
        rung = max(self._rung_of[trial.folder] for trial in sound)
        if rung + 1 < len(self._rungs):
            ranking = self._order([trial for trial in sound if self._rung_of[trial.folder] == rung])
            kept = survivors({trial.folder.name: trial.log.result for trial in ranking}, self._keep)
            self.cuts.append(Cut(self._rungs[rung], [trial.folder.name for trial in ranking], kept))
            yield from (self._promote(trial, rung + 1) for trial in sound if trial.folder.name in kept)

    def tell(self, trial: Trial) -> None:
        self.trials[trial.folder] = trial
        self._running -= 1
        self._on_slice(trial)

    def _promote(self, trial: Trial, rung: int) -> tuple[Trial, float]:
        self.trials[trial.folder], self._rung_of[trial.folder] = trial, rung
        self._running += 1
        return trial, self._rungs[rung]


def train_all(
    jobs: JobClient, trials: Iterable[Trial], pauses: Sequence[float] = (), peak: bool = False
) -> list[Trial]:
    """Train with no race: by default the whole budget, with pauses that depend on the budget alone."""
    slices = min(math.ceil(jobs.env.task.train.steps / _SLICE_STEPS), _MOST_SLICES)
    scheduler = FixedBudget(trials, pauses or [count / slices for count in range(1, slices + 1)])
    run_trials(jobs, scheduler, peak)
    return list(scheduler.trials.values())


def survivors(ranked: Mapping[str, Result | None], keep: float) -> list[str]:
    """The first share `keep` of those `ranked`, and any that cannot be told from the last of them."""
    kept = list(ranked)[: math.ceil(len(ranked) * keep)]
    last = ranked[kept[-1]]
    tied = [id for id, own in ranked.items() if own and last and not is_better(own, last) and not is_better(last, own)]
    return list(dict.fromkeys([*kept, *tied]))


def planned_rungs(search: SearchSettings) -> list[tuple[int, float]]:
    """For each rung, how many train up to it if nothing ties or is refused, and for what share of the budget."""
    counts = itertools.accumulate(
        search.rungs[:-1], lambda left, _: math.ceil(left * search.keep), initial=search.candidates
    )
    return list(zip(counts, (end - start for start, end in itertools.pairwise([0.0, *search.rungs])), strict=True))


def as_raced(task: Task) -> SearchSettings:
    """`[search]`, without cuts where the trainer cannot pause."""
    return task.search if can_pause(task) else replace(task.search, cuts=[])


def planned_steps(task: Task, rounds: int) -> int:
    """The steps that `rounds` more rounds would train for, with the tuning and the confirmation that follow them."""
    search = as_raced(task)
    each_round = sum(count * share for count, share in planned_rungs(search)) + search.retrials
    tuning = (search.tune + 1) * search.tune_share + 1 if search.tune else 0
    return round((rounds * each_round + tuning + confirming_trainings(task)) * task.train.steps)


def confirming_trainings(task: Task) -> int:
    """A guided figure has `sparse` on the same seeds beside it."""
    return task.search.confirm_seeds * (1 + task.train.guided)


def _batches(asked: Iterable[tuple[Trial, float]], task: Task) -> Iterator[tuple[list[Trial], float]]:
    """A job for each trial as soon as it is asked for, or else one for all those that go equally far."""
    together: dict[tuple[float, str], list[Trial]] = {}
    for trial, until in asked:
        if trains_together(task, trial.trainer):
            together.setdefault((until, trial.trainer or ""), []).append(trial)
        else:
            yield [trial], until
    yield from ((together[key], key[0]) for key in sorted(together))
