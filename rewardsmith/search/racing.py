"""Training a round's candidates in stages, and stopping those that fall behind."""

import itertools
import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Future

from ..core.findings import Finding
from ..core.results import Result, rank, standing
from ..core.task import SearchSettings
from ..runs.candidate import Candidate
from .bench import Bench
from .lab import Training


def survivors(results: Mapping[str, Result], keep: float) -> list[str]:
    """The better share `keep`, and any that cannot be told from the last of them."""
    order = rank(results)
    kept = order[: math.ceil(len(order) * keep)]
    return [id for id in results if id in kept or standing(results[id]) == standing(results[kept[-1]])]


def stages(search: SearchSettings) -> list[tuple[int, float]]:
    """For each stage, how many train in it if nothing ties or is refused, and for what share of the budget."""
    counts = itertools.accumulate(
        search.stage_ends[:-1], lambda left, _: math.ceil(left * search.keep), initial=search.candidates
    )
    return list(zip(counts, (end - start for start, end in itertools.pairwise([0.0, *search.stage_ends])), strict=True))


def race(bench: Bench, entrants: Iterable[Candidate]) -> list[Candidate]:
    """Train and analyse the pending ones among `entrants`, and return them all."""
    lab, search = bench.lab, bench.task.search
    candidates: dict[str, Candidate] = {}
    running: dict[str, Future[Training]] = {}
    for candidate in entrants:
        candidates[candidate.id] = candidate
        if candidate.status == "pending" and candidate.code:
            folder = bench.run.candidate_folder(candidate.id)
            running[candidate.id] = lab.advance(Training(candidate.code, search.seed, folder))
    trainings: dict[str, Training] = {}
    while running:
        trainings |= {id: _note(bench, candidates[id], stage.result()) for id, stage in running.items()}
        running = {id: lab.advance(trainings[id]) for id in _going_on(trainings, len(lab.shares), search.keep)}
    for id, analysing in {id: lab.analyse(t) for id, t in trainings.items() if not t.fault}.items():
        if "finding" in (analysis := analysing.result()):
            _fail(candidates[id], Finding(**analysis["finding"]))
        else:
            candidates[id].status = "trained" if trainings[id].stages == len(lab.shares) else "stopped"
        bench.record(candidates[id])
    return list(candidates.values())


def _going_on(trainings: Mapping[str, Training], last_stage: int, keep: float) -> list[str]:
    """The better of those that have come furthest. If all the leaders break, the race falls back on the next."""
    sound = {id: (t.stages, t.record.best.result) for id, t in trainings.items() if t.record.best and not t.fault}
    furthest = max((stage for stage, _ in sound.values()), default=last_stage)
    front = {id: result for id, (stage, result) in sound.items() if stage == furthest}
    return survivors(front, keep) if furthest < last_stage else []


def _note(bench: Bench, candidate: Candidate, training: Training) -> Training:
    candidate.env_steps = training.steps
    if training.fault:
        _fail(candidate, training.fault)
    elif training.record.best:
        candidate.result = training.record.best.result
        rates = [point.result.success or 0.0 for point in training.record.curve if point.result]
        candidate.success_in_training = sum(rates) / max(len(rates), 1)
        candidate.stage = training.latest.relative_to(bench.run.path).as_posix()
    bench.record(candidate)
    return training


def _fail(candidate: Candidate, finding: Finding) -> None:
    candidate.status, candidate.result, candidate.stage = "failed", None, None
    candidate.findings = [finding, *candidate.findings]
