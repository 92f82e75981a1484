"""Training a reward from scratch on fresh seeds, and judging it on episodes that chose nothing."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError, RewardError
from ..core.findings import Finding
from ..core.intervals import score_interval, success_interval
from ..core.results import Result, pool
from ..runs.summary import Confirmed, SeedResult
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
        SeedResult(training.seed, r.success, r.success_at_end, r.score, r.native_return, r.episodes)
        for training, r in zip(trainings, results, strict=True)
    ]
    interval = scores if whole.success is None else success_interval(rates, whole.episodes)
    return Confirmed(
        whole.success, whole.success_at_end, whole.score, whole.native_return, per_seed, interval, scores
    ), whole


def first_fault(trainings: Sequence[Training]) -> Finding | None:
    """A fault of the reward's in any of the trainings. A fault of the env's is raised."""
    fault = next((training.fault for training in trainings if training.fault), None)
    if fault and fault.code in ENV_FAULTS:
        raise InputError(fault.code, fault.message)
    return fault


def refusal(findings: Sequence[Finding]) -> RewardError:
    return RewardError(findings[0].code, "The reward cannot be trained.\n" + "\n".join(map(str, findings)))
