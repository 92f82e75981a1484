"""The repeats of one arm on one task, and the baselines that they are compared with."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal

from .outcomes import Measure, Outcome


@dataclass(frozen=True)
class Group:
    """`measure` is the task's headline: success where it has one, or else score."""

    task: str
    arm: str
    measure: Measure | None
    outcomes: Sequence[Outcome]

    @property
    def baseline(self) -> str | None:
        return self.outcomes[0].cell.baseline

    @cached_property
    def results(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.source]

    @cached_property
    def values(self) -> list[float]:
        return self.figures(self.measure) if self.measure else []

    @property
    def can_fail(self) -> bool:
        return any(outcome.can_fail for outcome in self.outcomes)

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
        return sum(outcome.seeds for outcome in self.results)

    @property
    def random_score(self) -> float | None:
        return mean_of(outcome.random_score for outcome in self.results)

    def figures(self, measure: Measure | Literal["fail_rate"]) -> list[float]:
        return [figure for outcome in self.results if (figure := getattr(outcome, measure)) is not None]

    def serves(self, other: "Group") -> bool:
        """Whether this baseline was trained under the other's varied settings."""
        own, others = self.outcomes[0].cell.varied, other.outcomes[0].cell.varied
        return all(key in others and others[key] == value for key, value in own.items())


def by_task(outcomes: Iterable[Outcome]) -> dict[str, list[Group]]:
    """In the order of the sweep's list."""
    sorted_out: dict[str, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        sorted_out[outcome.cell.task][outcome.cell.arm].append(outcome)
    tasks = {}
    for task, arms in sorted_out.items():
        measures = Counter(outcome.measure for own in arms.values() for outcome in own if outcome.measure)
        measure = measures.most_common(1)[0][0] if measures else None
        tasks[task] = [Group(task, arm, measure, own) for arm, own in arms.items()]
    return tasks


def baselines_of(group: Group, same_task: Sequence[Group]) -> tuple[list[float], list[float]]:
    """The results of `native` and of `sparse`. Either may be empty."""

    def results(name: str) -> list[float]:
        return next((other.values for other in same_task if other.baseline == name and other.serves(group)), [])

    return results("native"), results("sparse")


def mean_of(values: Iterable[float | None]) -> float | None:
    """Of those that are known."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
