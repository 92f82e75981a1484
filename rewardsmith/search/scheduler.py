"""Which trials train next, and how far.

`run_trials` is the one loop behind racing, retrials, confirmation, tuning and ablation. A scheduling rule is a
`Scheduler`. Resuming tells it the stored results again, so it must decide by results alone, never by their timing.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..data.metrics import SOLVED
from ..errors import Paused
from ..rl.config import trains_together
from ..stats.ranking import ACHIEVING_SHARE
from ..task.settings import Task
from ..waiting import first_done
from .jobs import JobClient
from .trials import Trial, train_slice

# A trial that is not raced pauses about this often, up to `_MOST_SLICES` in all, so that a kill loses little.
_SLICE_STEPS = 1_000_000
_MOST_SLICES = 4
# Under `steps = "auto"`, a race also looks for clear losers at these shares of the cap.
_LOOKS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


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
    task = jobs.env.task
    while True:
        for trials, until in _batches(scheduler.ask(), task, jobs.pool.gpu_count(task.train.device)):
            running.add(jobs.threads.submit(train_slice, jobs, trials, until, peak))
        if not running:
            return
        running -= (done := first_done(running))
        for future in done:
            if isinstance(future.exception(), Paused):  # The others write their prompts too, and keep their slices.
                while running:
                    running -= first_done(running)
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
    """Trials train from one of `rungs` to the next. Each is a share of the budget, and the share to keep there.

    A trial stops at a rung if as many beat it as are kept. With `drops_losers` it also stops if it mostly fails, and
    another had solved the task by the rung before. It goes on as soon as no result that is still to come could stop it,
    so that cores do not wait at a cut, and the cuts are the same in whatever order results come.

    `entrants` may still be arriving, so that one trains while a model writes the next. `order` ranks trials, best first
    and ties as given. `on_slice` hears of each slice. An external trainer cannot pause, and goes to the last rung.
    """

    def __init__(
        self,
        entrants: Iterable[Trial],
        rungs: Mapping[float, float],
        order: Callable[[Sequence[Trial]], list[Trial]],
        on_slice: Callable[[Trial], None],
        drops_losers: bool = False,
    ) -> None:
        self._entrants, self._order, self._on_slice = iter(entrants), order, on_slice
        self._shares, self._keeps = list(rungs), list(rungs.values())
        self._drops_losers = drops_losers
        self._rung_of: dict[Path, int] = {}
        self._running: set[Path] = set()
        # For each rung, the trials as they stood there, and by how many each is beaten.
        self._stood: list[dict[Path, Trial]] = [{} for _ in rungs]
        self._beaten: list[Counter[Path]] = [Counter() for _ in rungs]
        self.trials: dict[Path, Trial] = {}

    @property
    def cuts(self) -> list[Cut]:
        """The log of the decisions, once the race is over."""
        cuts = []
        for rung, stood in enumerate(self._stood[:-1]):
            if ranking := self._order([stood[folder] for folder in self.trials if folder in stood]):
                kept = [trial.folder.name for trial in ranking if self._rung_of[trial.folder] > rung]
                cuts.append(Cut(self._shares[rung], [trial.folder.name for trial in ranking], kept))
        return cuts

    def ask(self) -> Iterator[tuple[Trial, float]]:
        last = len(self._shares) - 1
        for trial in self._entrants:
            yield self._promote(trial, last if trial.config.external else 0)
        # The trials that may yet come to the rung, and whether any may yet come to the one before.
        coming, open_before = 0, False
        for rung in range(last):
            coming += sum(self._rung_of[folder] == rung for folder in self._running)
            waiting = self._waiting(rung)
            going = [trial for trial in waiting if self._is_safe(trial, rung, coming, open_before)]
            yield from (self._promote(trial, rung + 1) for trial in going)
            undecided = len(waiting) - len(going) if coming else 0
            coming, open_before = coming + undecided, bool(coming)
        sound = [self._rung_of[folder] for folder, trial in self.trials.items() if not trial.fault]
        # If all the leaders break, the race falls back on the best of those that came furthest.
        if not self._running and sound and (rung := max(sound)) < last:
            ranking = self._order(self._waiting(rung))
            yield from (self._promote(t, rung + 1) for t in ranking[: math.ceil(len(ranking) * self._keeps[rung])])

    def tell(self, trial: Trial) -> None:
        self.trials[trial.folder], rung = trial, self._rung_of[trial.folder]
        self._running.remove(trial.folder)
        self._on_slice(trial)
        if trial.fault or rung == len(self._shares) - 1:
            return
        for other in self._stood[rung].values() if self._keeps[rung] < 1 else ():
            for first, second in ((trial, other), (other, trial)):
                self._beaten[rung][first.folder] += self._order([first, second])[0] is second
        self._stood[rung][trial.folder] = trial

    def _waiting(self, rung: int) -> list[Trial]:
        stood = self._stood[rung]
        return [stood[folder] for folder in self.trials if folder in stood and self._rung_of[folder] == rung]

    def _is_safe(self, trial: Trial, rung: int, coming: int, open_before: bool) -> bool:
        """Whether it goes on even if all that are `coming` beat it."""
        kept = math.ceil((len(self._stood[rung]) + coming) * self._keeps[rung])
        if self._beaten[rung][trial.folder] + coming >= kept:
            return False
        result = trial.log.result
        if not (rung and self._drops_losers and result and result.success is not None):
            return True
        solved = any(other.log.stop == "solved" for other in self._stood[rung - 1].values())
        return result.success >= ACHIEVING_SHARE * SOLVED or not (solved or open_before)

    def _promote(self, trial: Trial, rung: int) -> tuple[Trial, float]:
        self.trials[trial.folder], self._rung_of[trial.folder] = trial, rung
        self._running.add(trial.folder)
        return trial, self._shares[rung]


def drops_losers(task: Task) -> bool:
    search = task.search
    return task.train.steps == "auto" and bool(task.measure.success) and search.cuts is None and search.keep < 1


def race_rungs(task: Task) -> dict[float, float]:
    """The shares of the budget at which a race pauses, each with the share of its trials that it keeps."""
    train, search = task.train, task.search
    rungs = {share: 1.0 for share in _LOOKS if drops_losers(task) and share * train.budget >= train.usual_steps / 4}
    return dict(sorted((rungs | dict.fromkeys(search.rungs, search.keep)).items()))


def train_all(
    jobs: JobClient, trials: Iterable[Trial], pauses: Sequence[float] = (), peak: bool = False
) -> list[Trial]:
    """Train with no race: by default the whole budget, with pauses that depend on the budget alone."""
    slices = min(math.ceil(jobs.env.task.train.budget / _SLICE_STEPS), _MOST_SLICES)
    scheduler = FixedBudget(trials, pauses or [count / slices for count in range(1, slices + 1)])
    run_trials(jobs, scheduler, peak)
    return list(scheduler.trials.values())


def _batches(asked: Iterable[tuple[Trial, float]], task: Task, gpus: int) -> Iterator[tuple[list[Trial], float]]:
    """A job for each trial as soon as it is asked for, or else one on each GPU for those that go equally far."""
    together: dict[tuple[float, str], list[Trial]] = {}
    for trial, until in asked:
        if trains_together(task, trial.trainer):
            together.setdefault((until, trial.trainer or ""), []).append(trial)
        else:
            yield [trial], until
    for (until, _), trials in sorted(together.items(), key=lambda batch: batch[0]):
        parts = min(max(gpus, 1), len(trials))
        yield from ((trials[first::parts], until) for first in range(parts))
