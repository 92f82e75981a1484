"""How often the 95% intervals hold the truth, and how wide they are, under laws whose truth is known."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np
from scipy.stats import trim_mean

from rewardsmith.data.metrics import Result
from rewardsmith.stats.aggregate import Runs, iqm_estimate, pairs_won, probability_of_improvement
from rewardsmith.stats.intervals import (
    paired_differences,
    score_interval,
    seeds_disagree,
    success_interval,
    t_interval,
    wilson_interval,
)
from rewardsmith.task.settings import CONFIRM_SEEDS

REPEATS = SEEDS = 3
TASKS = (1, 3, 10)
# Enough draws to stand for a law itself.
MANY = 60_000

Interval = Sequence[float] | None


@dataclass(frozen=True)
class Law:
    """A seed's result is Beta(a, b) for a success rate, or else normal with mean a and deviation b.

    With the chance `fails` it is 0 instead, which is also random play's result.
    """

    a: float
    b: float
    fails: float = 0.0
    success: bool = True

    def seeds(self, rng: np.random.Generator, shape: tuple[int, ...], episodes: int = 50) -> np.ndarray:
        works = rng.random(shape) >= self.fails
        if not self.success:
            return works * rng.normal(self.a, self.b, shape)
        return rng.binomial(episodes, works * rng.beta(self.a, self.b, shape)) / episodes

    def runs(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Confirmed results of whole searches. A search's seeds share its reward, so they fail together."""
        works = rng.random(count) >= self.fails
        if not self.success:
            return works * rng.normal(self.a, self.b, count)
        return rng.binomial(50 * SEEDS, works * rng.beta(self.a, self.b, count)) / (50 * SEEDS)

    @property
    def mean(self) -> float:
        return (1 - self.fails) * (self.a / (self.a + self.b) if self.success else self.a)

    def over(self, tasks: int) -> list["Law"]:
        """This law and its like on tasks of other difficulties."""
        return [replace(self, a=self.a * factor) for factor in (np.geomspace(0.5, 2, tasks) if tasks > 1 else [1])]


LAWS = {
    "Normal score (2, sd 1)": Law(2, 1, success=False),
    "Normal score (10, sd 1)": Law(10, 1, success=False),
    "That, failing 1 in 5": Law(10, 1, 0.2, success=False),
    "Beta(2, 2)": Law(2, 2),
    "Beta(8, 2)": Law(8, 2),
    "Beta(0.5, 0.5)": Law(0.5, 0.5),
    "About 1": Law(99, 1),
    "About 1, failing 1 in 20": Law(99, 1, 0.05),
    "About 1, failing 1 in 5": Law(99, 1, 0.2),
    "About 1, failing 1 in 2": Law(99, 1, 0.5),
    "About 1, failing 4 in 5": Law(99, 1, 0.8),
}


@dataclass(frozen=True)
class Coverage:
    """An interval that was withheld as unbounded counts as infinitely wide."""

    share: float
    width: float

    def __str__(self) -> str:
        return f"{self.share:.1%} ({self.width:.2f})"


def coverage(intervals: Iterable[Interval], truth: float) -> Coverage:
    ends = [interval or (-math.inf, math.inf) for interval in intervals]
    held = fmean(low - 1e-9 <= truth <= high + 1e-9 for low, high in ends)
    return Coverage(held, median(high - low for low, high in ends))


def ours(law: Law, values: list[float], episodes: int) -> Interval:
    return success_interval(values, len(values) * episodes) if law.success else score_interval(values, 0.0)


def student(law: Law, values: list[float], episodes: int) -> Interval:
    """The control: Student's, and for success never narrower than Wilson's over the episodes."""
    if not law.success:
        return t_interval(values)
    ends = [*t_interval(values), *wilson_interval(fmean(values), len(values) * episodes)]
    return max(0, min(ends)), min(1, max(ends))


def headline(law: Law, trials: int, episodes: int, seeds: int = SEEDS, method: Callable = ours) -> Coverage:
    drawn = law.seeds(np.random.default_rng(0), (trials, seeds), episodes).tolist()
    return coverage((method(law, values, episodes) for values in drawn), law.mean)


def _confirming(law: Law, rng: np.random.Generator, count: int | None = None) -> list[Result]:
    """The default: more seeds while they disagree, unless they are to be `count`."""
    values = law.seeds(rng, (CONFIRM_SEEDS[-1],), 100).tolist()
    results = [Result(100, value) if law.success else Result(100, score=value) for value in values]
    agreeing = (each for each in CONFIRM_SEEDS if not seeds_disagree(results[:each], Result(1, score=0.0)))
    return results[: count or next(agreeing, None)]


def confirmation(law: Law, trials: int) -> Coverage:
    rng = np.random.default_rng(5)
    drawn = ([r.success if law.success else r.score for r in _confirming(law, rng)] for _ in range(trials))
    return coverage((ours(law, values, 100) for values in drawn), law.mean)


def difference(law: Law, trials: int, fails: float) -> Coverage:
    """From a reward of the same law that `fails` with this chance."""
    rng, other = np.random.default_rng(6), replace(law, fails=fails)

    def trial() -> Interval:
        winner = _confirming(law, rng)
        (found,) = paired_differences(winner, _confirming(other, rng, len(winner)), Result(1, score=0.0)).values()
        return found.interval

    return coverage((trial() for _ in range(trials)), law.mean - other.mean)


def row_of_table(law: Law, trials: int) -> Coverage:
    rng = np.random.default_rng(1)
    return coverage((ours(law, law.runs(rng, REPEATS).tolist(), 50 * SEEDS) for _ in range(trials)), law.mean)


def mended(law: Law, drawn: list[np.ndarray]) -> Interval:
    ends = iqm_estimate([Runs(values, 0.0, 1.0 if law.success else None) for values in drawn]).interval
    return np.clip(ends, 0, 1).tolist() if law.success else ends


def percentile(law: Law, drawn: list[np.ndarray]) -> Interval:
    """The control: the plain stratified percentile bootstrap."""
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(values, (1000, len(values))) for values in drawn])
    return np.quantile(trim_mean(resampled, 0.25, axis=1), [0.025, 0.975]).tolist()


def iqm(law: Law, tasks: int, trials: int, method: Callable = mended) -> Coverage:
    rng, laws = np.random.default_rng(2), law.over(tasks)
    truth = trim_mean(np.concatenate([each.runs(rng, MANY) for each in laws]), 0.25)
    return coverage((method(law, [each.runs(rng, REPEATS) for each in laws]) for _ in range(trials)), truth)


def normalised_iqm(law: Law, tasks: int, trials: int) -> Coverage:
    """The baselines are as noisy as the arm, and the true score is that against their true means."""
    rng, laws = np.random.default_rng(3), law.over(tasks)
    native, sparse = (Law(9, 1), Law(1, 9)) if law.success else (Law(8, 1, success=False), Law(1, 1, success=False))
    pooled = np.concatenate([each.runs(rng, MANY) for each in laws])
    truth = (trim_mean(pooled, 0.25) - sparse.mean) / (native.mean - sparse.mean)

    def trial() -> Interval:
        drawn = [[source.runs(rng, REPEATS) for source in (each, native, sparse)] for each in laws]
        return iqm_estimate([Runs(own, 0.0, 1.0 if law.success else None, *rest) for own, *rest in drawn]).interval

    return coverage((trial() for _ in range(trials)), truth)


def chance(law: Law, tasks: int, trials: int, worse: float) -> Coverage:
    """Against an arm whose `a` is `worse` times as large. Unless the two are equal, that arm never fails outright."""
    rng = np.random.default_rng(4)
    pairs = [(each, each if worse == 1 else replace(each, a=each.a * worse, fails=0)) for each in law.over(tasks)]
    truth = fmean(np.mean(np.sign(a.runs(rng, MANY) - b.runs(rng, MANY)) + 1) / 2 for a, b in pairs)
    drawn = ([pairs_won(a.runs(rng, REPEATS), b.runs(rng, REPEATS)) for a, b in pairs] for _ in range(trials))
    return coverage((probability_of_improvement(each).interval for each in drawn), 0.5 if worse == 1 else truth)


def main() -> None:
    from measuring import QUICK, table

    many, few = (300, 30) if QUICK else (2000, 500)
    by_tasks = [f"{count} task{'s' * (count > 1)}" for count in TASKS]
    parts = {
        "headline": (
            ["3 seeds, 20 episodes", "3 seeds, 100", "10 seeds, 100", "A table's row", "Student's alone, 3 seeds, 100"],
            lambda law: [
                *(headline(law, many, episodes, seeds) for episodes, seeds in ((20, 3), (100, 3), (100, 10))),
                row_of_table(law, many),
                headline(law, many, 100, method=student),
            ],
        ),
        "confirmation": (
            ["5 to 10 seeds", *(f"Less a reward that fails {share:.0%}" for share in (0, 0.2, 0.5))],
            lambda law: [confirmation(law, many), *(difference(law, few, share) for share in (0, 0.2, 0.5))],
        ),
        "iqm": (
            [*by_tasks, "Plain bootstrap, 3 tasks", "Plain, 10"],
            lambda law: [*(iqm(law, n, few) for n in TASKS), *(iqm(law, n, few, percentile) for n in TASKS[1:])],
        ),
        "normalised": (by_tasks, lambda law: [normalised_iqm(law, n, few) for n in TASKS]),
        "improvement": (
            [f"{arms}, {tasks}" for arms in ("Equal arms", "Unequal") for tasks in by_tasks],
            lambda law: [chance(law, n, few, worse) for worse in (1, 0.6) for n in TASKS],
        ),
    }
    for name in [name for name in parts if name in sys.argv] or parts:
        head, measure = parts[name]
        print(f"{name}: coverage (median width)\n")
        table(["Law", *head], [[title, *measure(law)] for title, law in LAWS.items()])


if __name__ == "__main__":
    main()
