"""What the measures say of a policy's episodes, and of a training so far."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, variance
from typing import Literal

# The success at which a task counts as solved.
SOLVED = 0.95
# Why a training ended under `steps = "auto"`.
Stop = Literal["solved", "levelled off", "max_steps"]


@dataclass(frozen=True)
class Result:
    """Means over some episodes of one policy. `endings` gives the share of each way of ending.

    `lost` of the episodes ended in an exception of the env's. They count as not succeeding, and in no other mean.
    Where several seeds disagree, their rate is only as sure as that of `effective_episodes` independent ones.
    `rules` has the value of each of the task file's rules. `curriculum` says where a suite's was held.
    """

    episodes: int
    success: float | None = None
    success_at_end: float | None = None
    score: float | None = None
    score_sd: float | None = None
    native_return: float | None = None
    length: float = 0.0
    endings: dict[str, float] = field(default_factory=dict)
    fail_rate: float | None = None
    lost: int = 0
    effective_episodes: float | None = None
    rules: dict[str, float | None] = field(default_factory=dict)
    curriculum: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # NaN compares false with everything, so it would rank wherever it happened to stand.
        for name in ("success", "success_at_end", "score", "score_sd", "native_return"):
            if (value := getattr(self, name)) is not None and not math.isfinite(value):
                object.__setattr__(self, name, None)
        # Runs of formats 1 and 2 store the rate only among the endings.
        if self.fail_rate is None:
            object.__setattr__(self, "fail_rate", self.endings.get("failed"))

    @property
    def rate(self) -> float:
        """What ranks first: the share of episodes that succeed or, with no test of success, that do not fail."""
        return 1.0 - (self.fail_rate or 0.0) if self.success is None else self.success


def pool(results: Sequence[Result]) -> Result:
    """All the episodes of several evaluations as one, in which each evaluation has the same weight."""

    def mean(name: str) -> float | None:
        values = [getattr(result, name) for result in results]
        return None if None in values else fmean(values)

    score, spread = mean("score"), None
    if score is not None:
        spread = math.sqrt(fmean((r.score_sd or 0.0) ** 2 + ((r.score or 0.0) - score) ** 2 for r in results))
    names = sorted({name for result in results for name in result.endings})
    return Result(
        episodes=sum(result.episodes for result in results),
        success=mean("success"),
        success_at_end=mean("success_at_end"),
        score=score,
        score_sd=spread,
        native_return=mean("native_return"),
        length=mean("length") or 0.0,
        endings={name: fmean(result.endings.get(name, 0.0) for result in results) for name in names},
        fail_rate=mean("fail_rate"),
        lost=sum(result.lost for result in results),
        rules=mean_rules([result.rules for result in results]),
        curriculum=results[0].curriculum,
    )


def mean_rules(values: Sequence[Mapping[str, float | None]]) -> dict[str, float | None]:
    """Each rule's mean, which is unknown if any of its values is."""
    by_rule = {name: [each.get(name) for each in values] for name in values[0]}
    return {name: None if None in own else fmean(value or 0.0 for value in own) for name, own in by_rule.items()}


def pool_seeds(results: Sequence[Result]) -> Result:
    """As `pool`, for policies from different seeds, whose episodes are not independent of one another."""
    whole = pool(results)
    between = variance([result.rate for result in results]) / len(results) if len(results) > 1 else 0.0
    if not between:
        return whole
    return replace(whole, effective_episodes=min(whole.rate * (1 - whole.rate) / between, whole.episodes))


@dataclass(frozen=True)
class Difference:
    """One reward's measure less another's on the same seeds. The `interval` is at 95%, and needs two seeds."""

    mean: float
    per_seed: list[float]
    interval: list[float] | None


@dataclass(frozen=True)
class TermStats:
    """A term's values per step."""

    mean: float
    sd: float
    low: float
    high: float


@dataclass(frozen=True)
class CurvePoint:
    """The stretch of training that ended at `step`. `result` and `own_return` are None if no episode ended in it."""

    step: int
    terms: dict[str, TermStats]
    result: Result | None
    own_return: float | None


@dataclass(frozen=True)
class Evaluation:
    """The checkpoint at `step`, played on the selection episodes."""

    step: int
    result: Result


@dataclass(frozen=True)
class TrainingLog:
    """`best` is the checkpoint that is kept, and `peak` the best of the whole training, however early.

    `holdout` and `peak_holdout` are their results on held-out episodes. Runs of formats 1 and 2 have no `peak`.
    `variants` are the kept checkpoint's results in the task's variants, in a training whose figure is reported.
    Where the env broke, `variant_faults` has the message instead. The training began from `shared_steps` of others.

    Under `steps = "auto"`, `checks` are plays that only ask whether the task is solved, and `stop` says why it ended.
    """

    env_steps: int = 0
    eval_steps: int = 0
    curve: list[CurvePoint] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    best: Evaluation | None = None
    holdout: Result | None = None
    peak: Evaluation | None = None
    peak_holdout: Result | None = None
    variants: dict[str, Result] = field(default_factory=dict)
    variant_faults: dict[str, str] = field(default_factory=dict)
    shared_steps: int = 0
    checks: list[Evaluation] = field(default_factory=list)
    stop: Stop | None = None

    @property
    def even_curve(self) -> list[CurvePoint]:
        """About 16 points at even steps. Under `steps = "auto"`, `curve` has more of them early on."""
        if len(self.curve) <= 17:
            return self.curve
        steps = (self.curve[-1].step * at / 16 for at in range(1, 17))
        nearest = (min(self.curve, key=lambda point: abs(point.step - step)) for step in steps)
        return list({point.step: point for point in nearest}.values())

    @property
    def result(self) -> Result | None:
        """That of the kept checkpoint: on held-out episodes, once the training has ended."""
        return self.holdout or (self.best.result if self.best else None)

    @property
    def peak_is_apart(self) -> bool:
        """Whether the peak is another checkpoint than the kept one, and so has a file of its own."""
        return self.peak not in (None, self.best)


def number(value: float | None) -> str:
    """Three significant digits, so that 0.0004 does not read as 0.00."""
    if value is None:
        return "unknown"
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value + 0.0:.3g}"


def measures(result: Result) -> str:
    """Such as `success 0.94, fail rate 0.02, score -0.0312`, and then the value of each rule."""
    parts = [] if result.success is None else [f"success {result.success:.2f}"]
    if result.fail_rate is not None:
        parts.append(f"fail rate {result.fail_rate:.2f}")
    if result.score is not None or not parts:
        parts.append(f"score {number(result.score)}")
    parts += [f"{name} {number(value)}" for name, value in result.rules.items()]
    return ", ".join(parts) + (f" ({curriculum_level(result.curriculum)})" if result.curriculum else "")


def curriculum_level(held: Mapping[str, int]) -> str:
    terrain = f", on all {levels} levels of terrain" if (levels := held.get("terrain_levels")) else ""
    return f"at step {held['step']:,} of the curriculum{terrain}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str], most: int = 8, between: str = ", ") -> str:
    """Such as `a, b and 3 more`."""
    names = list(names)
    return between.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
