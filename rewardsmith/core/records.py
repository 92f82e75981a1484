"""What one training has shown so far."""

from dataclasses import dataclass, field

from .results import Result


@dataclass(frozen=True)
class TermStats:
    """A term's values per step."""

    mean: float
    sd: float
    low: float
    high: float


@dataclass(frozen=True)
class Point:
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
class Record:
    """`best` is the checkpoint that is kept, and `peak` the best of the whole training, however early.

    `holdout` and `peak_holdout` are their results on held-out episodes. Runs of formats 1 and 2 have no `peak`.
    """

    env_steps: int = 0
    eval_steps: int = 0
    curve: list[Point] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    best: Evaluation | None = None
    holdout: Result | None = None
    peak: Evaluation | None = None
    peak_holdout: Result | None = None

    @property
    def result(self) -> Result | None:
        """That of the kept checkpoint: on held-out episodes, once the training has ended."""
        return self.holdout or (self.best.result if self.best else None)

    @property
    def peak_is_apart(self) -> bool:
        """Whether the peak is another checkpoint than the kept one, and so has a file of its own."""
        return self.peak not in (None, self.best)
