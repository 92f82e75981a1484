"""Training a reward from scratch on fresh seeds, and judging it on held-out episodes."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from ..data.metrics import Result, TrainingLog, pool
from ..errors import Finding, InputError, RewardError
from ..runs.summary import Confirmed, Peak, SeedResult
from ..stats.intervals import score_interval, success_interval
from ..stats.ranking import clearly_above, rank
from .lab import ENV_FAULTS, Lab
from .trainings import Training, train_fully


def fresh_seeds(seed: int, count: int) -> list[int]:
    """Seeds that a search on `seed` has not trained on."""
    return [1000 * (seed + 1) + index for index in range(count)]


def train_seeds(lab: Lab, reward: str, seeds: Sequence[int], folder: Path, start: Path | None = None) -> list[Training]:
    return train_fully(lab, [Training(reward, seed, folder / f"seed-{seed}", start) for seed in seeds])


def confirmed_result(trainings: Sequence[Training], floor: float | None = None) -> tuple[Confirmed, Result]:
    """The figures to report, and all their episodes as one result. `floor` is the score of learning nothing."""
    results = [training.record.holdout for training in trainings if training.record.holdout]
    whole = pool(results)
    scores = None if whole.score is None else score_interval([result.score or 0.0 for result in results], floor)
    rates = [result.success or 0.0 for result in results]
    per_seed = [
        SeedResult(training.seed, r.success, r.success_at_end, r.score, r.native_return, r.episodes, r.fail_rate)
        for training, r in zip(trainings, results, strict=True)
    ]
    interval = scores if whole.success is None else success_interval(rates, whole.episodes)
    means = whole.success, whole.success_at_end, whole.score, whole.native_return
    peak = _peak([training.record for training in trainings], whole)
    return Confirmed(*means, per_seed, interval, scores, fail_rate=whole.fail_rate, peak=peak), whole


def _peak(records: Sequence[TrainingLog], end: Result) -> Peak | None:
    """An earlier checkpoint that led only by the luck of its selection episodes is no peak."""
    peaks = []
    for record in records:
        if not (record.best and record.peak and record.holdout):
            return None
        tried = {record.best.step: record.holdout}
        tried |= {record.peak.step: record.peak_holdout} if record.peak_holdout else {}
        peaks.append((step := rank(tried)[0], tried[step]))
    whole, steps = pool([result for _, result in peaks]), round(fmean(step for step, _ in peaks))
    return Peak(whole.success, whole.score, steps, whole.fail_rate, parts=clearly_above(whole, end))


def first_fault(trainings: Sequence[Training]) -> Finding | None:
    """A fault of the reward's in any of the trainings. A fault of the env's is raised."""
    fault = next((training.fault for training in trainings if training.fault), None)
    if fault and fault.code in ENV_FAULTS:
        raise InputError(fault.code, fault.message)
    return fault


def refusal(findings: Sequence[Finding]) -> RewardError:
    return RewardError(findings[0].code, "The reward cannot be trained.\n" + "\n".join(map(str, findings)))
