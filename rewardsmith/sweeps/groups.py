"""The results of a sweep's cells, pooled over their repeats."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal

from .cells import CellResult, Measure


@dataclass(frozen=True)
class Group:
    """One arm's cells on one task. `measure` is the task's headline: success where it has one, or else score."""

    task: str
    arm: str
    measure: Measure | None
    cells: Sequence[CellResult]

    @property
    def baseline(self) -> str | None:
        return self.cells[0].cell.baseline

    @property
    def guided(self) -> bool:
        return self.cells[0].cell.guided

    @cached_property
    def results(self) -> list[CellResult]:
        """The cells that have one."""
        return [each for each in self.cells if each.source]

    @cached_property
    def values(self) -> list[float]:
        return self.figures(self.measure) if self.measure else []

    @property
    def can_fail(self) -> bool:
        return any(each.can_fail for each in self.cells)

    @property
    def fails_first(self) -> bool:
        """Whether a lower fail rate ranks above a higher score."""
        return self.can_fail and self.measure == "score"

    @cached_property
    def fail_rates(self) -> list[float]:
        """Empty unless every result has one, since a mean of some would stand beside a score of all."""
        rates = self.figures("fail_rate")
        return rates if len(rates) == len(self.results) else []

    @property
    def seeds(self) -> int:
        return sum(each.seeds for each in self.results)

    @property
    def random_score(self) -> float | None:
        return mean_of(each.random_score for each in self.results)

    def figures(self, measure: Measure | Literal["fail_rate"]) -> list[float]:
        return [figure for each in self.results if (figure := getattr(each, measure)) is not None]

    def is_baseline_for(self, other: "Group") -> bool:
        """Whether this baseline was trained under the other's varied settings, and is guided if that is."""
        own, others = self.cells[0].cell.varied, other.cells[0].cell.varied
        return self.guided == other.guided and all(key in others and others[key] == own[key] for key in own)


def by_task(results: Iterable[CellResult]) -> dict[str, list[Group]]:
    """In the order of the sweep's list."""
    grouped: dict[str, dict[str, list[CellResult]]] = defaultdict(lambda: defaultdict(list))
    for each in results:
        grouped[each.cell.task][each.cell.arm].append(each)
    tasks = {}
    for task, arms in grouped.items():
        measures = Counter(each.measure for own in arms.values() for each in own if each.measure)
        measure = measures.most_common(1)[0][0] if measures else None
        tasks[task] = [Group(task, arm, measure, own) for arm, own in arms.items()]
    return tasks


def baselines_of(group: Group, same_task: Sequence[Group]) -> tuple[list[float], list[float]]:
    """The results of `native` and of `sparse`. Either may be empty."""

    def results(name: str) -> list[float]:
        return next(
            (other.values for other in same_task if other.baseline == name and other.is_baseline_for(group)), []
        )

    return results("native"), results("sparse")


def mean_of(values: Iterable[float | None]) -> float | None:
    """Of those that are known."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
