"""Training a reward again without each of its terms, to show which of them matter."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from ..data.metrics import Result
from ..errors import InputError
from ..files import read_json, write_json
from ..reward.combiners import COMBINERS
from ..stats.intervals import t_interval, wilson_interval
from ..task.settings import Task
from .bench import Bench
from .confirmation import first_fault
from .trainings import Training, train_fully

ABLATION = "ablation.json"
# Training often either takes off or does not, and two seeds then agree by chance too often.
FEWEST_SEEDS = 3

MEASURES = ("success", "fail_rate", "score")
Verdict = Literal["helps", "harms", "unclear", "failed"]


@dataclass(frozen=True)
class Change:
    """The mean without a term, and how that differs from the whole reward's, seed by seed. `interval` is 95%."""

    without: float
    change: float
    per_seed: list[float]
    interval: list[float] | None

    @property
    def sign(self) -> int:
        """0 unless the seeds show which way it goes."""
        if not self.interval or len(self.per_seed) < FEWEST_SEEDS:
            return 0
        return (self.interval[0] > 0) - (self.interval[1] < 0)


@dataclass(frozen=True)
class Ablated:
    """A term `helps` if the result is clearly worse without it, by the task's own ranking."""

    term: str
    verdict: Verdict
    success: Change | None = None
    score: Change | None = None
    message: str = ""
    fail_rate: Change | None = None


def require_ablatable(task: Task) -> None:
    if not task.measure.defined:
        raise InputError("no-measure", "--ablate compares by the task's measures, and this task has none.")
    if COMBINERS[combiner := task.parts.combiner].stateful:
        message = f"The combiner `{combiner}` (method {task.search.method}) does not pay terms, but fits or counts them"
        raise InputError("bad-flag", f"{message}, so none can be taken out on its own. Leave out --ablate.")


def terms_to_drop(bench: Bench, reward: str, folder: Path) -> list[str]:
    terms = bench.lab.terms_of(reward, folder)
    if len(terms) < 2:
        message = f"The reward has one term, `{terms[0]}`, and without it nothing is paid"
        raise InputError("bad-flag", f"{message}. Return a dict of several terms, or leave out --ablate.")
    return terms


def ablate(bench: Bench, whole: Sequence[Training], known: Sequence[str]) -> None:
    """`whole` are the trainings on the whole reward, which may have met terms besides the `known` ones."""
    met = (term for training in whole for point in training.record.curve for term in point.terms)
    terms = list(dict.fromkeys([*known, *met]))
    bench.meter.plan("Training without each term", len(terms) * len(whole) * bench.task.train.steps)
    done = train_fully(bench.lab, [_without(term, training, bench.run.path) for term in terms for training in whole])
    found = []
    for term in terms:
        trainings = [training for training in done if training.without == term]
        fault = first_fault(trainings)
        found.append(
            Ablated(term, "failed", message=str(fault)) if fault else compare(term, *map(_held, (whole, trainings)))
        )
    write_json(bench.run.path / ABLATION, [asdict(each) for each in found])


def read_ablation(run: Path) -> list[Ablated]:
    def ablated(entry: dict[str, Any]) -> Ablated:
        changes: dict[str, Any] = {name: Change(**entry[name]) for name in MEASURES if entry.get(name)}
        return Ablated(**entry | changes)

    return [ablated(entry) for entry in read_json(run / ABLATION)]


def compare(term: str, whole: Sequence[Result], without: Sequence[Result]) -> Ablated:
    """The results are those of the same seeds, in the same order."""
    episodes = sum(result.episodes for result in whole)
    success = _change([r.success for r in whole], [r.success for r in without], episodes)
    score = _change([r.score for r in whole], [r.score for r in without], None)
    fail_rate = _change([r.fail_rate for r in whole], [r.fail_rate for r in without], episodes)
    first = success.sign if success else -fail_rate.sign if fail_rate else 0
    sign = first or (score.sign if score else 0)
    return Ablated(term, "helps" if sign < 0 else "harms" if sign else "unclear", success, score, fail_rate=fail_rate)


def _change(whole: Sequence[float | None], without: Sequence[float | None], episodes: int | None) -> Change | None:
    """Student's interval over the paired seeds. For a rate, it is never narrower than the noise of the `episodes`."""
    if None in (*whole, *without):
        return None
    before, after = ([value or 0.0 for value in values] for values in (whole, without))
    changes = [new - old for old, new in zip(before, after, strict=True)]
    interval = t_interval(changes)
    if interval and episodes:
        ends = [*interval, *_newcombe_interval(fmean(before), fmean(after), episodes)]
        interval = [max(-1.0, min(ends)), min(1.0, max(ends))]
    return Change(fmean(after), fmean(changes), changes, interval)


def _newcombe_interval(before: float, after: float, count: int) -> list[float]:
    """For the difference of two rates, each of `count` trials, from their Wilson intervals."""
    (low_before, high_before), (low_after, high_after) = wilson_interval(before, count), wilson_interval(after, count)
    return [
        after - before - math.hypot(after - low_after, high_before - before),
        after - before + math.hypot(high_after - after, before - low_before),
    ]


def _without(term: str, whole: Training, run: Path) -> Training:
    # A term's name may be any text, so it cannot be a folder's.
    folder = run / "ablate" / hashlib.sha256(ascii(term).encode()).hexdigest()[:10] / f"seed-{whole.seed}"
    return Training(whole.reward, whole.seed, folder, without=term)


def _held(trainings: Sequence[Training]) -> list[Result]:
    return [training.record.holdout for training in trainings if training.record.holdout]
