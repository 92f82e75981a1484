"""Training a round's candidates in stages, and stopping those that fall behind."""

import itertools
import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from ..core.findings import Finding
from ..core.results import Result, rank, standing
from ..core.task import SearchSettings
from ..runs.candidate import Candidate, Status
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
            running[candidate.id] = lab.advance(
                Training(candidate.code, search.seed, bench.run.candidate_folder(candidate.id))
            )
    finished: dict[str, tuple[Status, Future[dict[str, Any]]]] = {}
    for share in lab.shares:
        trainings = {id: _note(bench, candidates[id], stage.result()) for id, stage in running.items()}
        results = {id: t.record.best.result for id, t in trainings.items() if t.record.best and not t.fault}
        going = survivors(results, search.keep) if share < 1 else []
        running = {id: lab.advance(trainings[id]) for id in going}
        for id in results.keys() - running.keys():
            finished[id] = "stopped" if share < 1 else "trained", lab.analyse(trainings[id])
    for id in filter(finished.__contains__, candidates):
        status, analysing = finished[id]
        candidate, analysis = candidates[id], analysing.result()
        if "finding" in analysis:
            _fail(candidate, Finding(**analysis["finding"]))
        else:
            candidate.status = status
        bench.record(candidate)
    return list(candidates.values())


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
