"""Training a round's candidates in stages, and stopping those that fall behind."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future

from ..data.metrics import Result
from ..errors import Finding
from ..rl.config import trains_together
from ..runs.candidate import Candidate
from ..stats.ranking import Rule, rank_by_rules, standing
from ..task.settings import SearchSettings
from .bench import Bench
from .lab import Lab
from .measuring import measure_rules
from .trainings import Training, advance, analyse


def survivors(results: Mapping[str, Result], order: Sequence[str], keep: float) -> list[str]:
    """The share `keep` that comes first in `order`, and any that cannot be told from the last of them."""
    kept = order[: math.ceil(len(order) * keep)]
    return [id for id in results if id in kept or standing(results[id]) == standing(results[kept[-1]])]


def stages(search: SearchSettings) -> list[tuple[int, float]]:
    """For each stage, how many train in it if nothing ties or is refused, and for what share of the budget."""
    counts = itertools.accumulate(
        search.stage_ends[:-1], lambda left, _: math.ceil(left * search.keep), initial=search.candidates
    )
    return list(zip(counts, (end - start for start, end in itertools.pairwise([0.0, *search.stage_ends])), strict=True))


def race(bench: Bench, entrants: Iterable[Candidate], rules: Sequence[Rule], keep: float = 0.0) -> list[Candidate]:
    """Train and analyse the pending ones among `entrants`, and return them all. `keep` replaces the task's."""
    lab, search = bench.lab, bench.task.search
    candidates: dict[str, Candidate] = {}
    trainings: dict[str, Training] = {}
    running: dict[str, Future[Training]] = {}

    def start(ids: list[str]) -> None:
        running.update(zip(ids, advance(lab, [trainings[id] for id in ids]), strict=True))

    for candidate in entrants:
        candidates[id := candidate.id] = candidate
        if candidate.status == "pending" and candidate.code:
            trainings[id] = Training(candidate.code, search.seed, bench.run.candidate_folder(id), bench.warm_start)
            # Alone, a candidate trains while the model is still writing the next.
            start([] if trains_together(lab.env.task) else [id])
    start([id for id in trainings if id not in running])
    while running:
        trainings |= {id: _note(bench, candidates[id], running.pop(id).result()) for id in list(running)}
        start(_going_on(lab, trainings, rules, keep or search.keep))
    for id, analysing in {id: analyse(lab, t) for id, t in trainings.items() if not t.fault}.items():
        if (analysis := analysing.result()).get("finding"):
            candidates[id].fail(Finding(**analysis["finding"]))
        else:
            candidates[id].status = "trained" if trainings[id].stages == len(lab.shares) else "stopped"
        bench.record(candidates[id])
    return list(candidates.values())


def _going_on(lab: Lab, trainings: Mapping[str, Training], rules: Sequence[Rule], keep: float) -> list[str]:
    """The better of those that have come furthest. If all the leaders break, the race falls back on the next."""
    sound = {id: (t.stages, t.record.best.result) for id, t in trainings.items() if t.record.best and not t.fault}
    furthest = max((stage for stage, _ in sound.values()), default=len(lab.shares))
    if furthest == len(lab.shares):
        return []
    front = {id: result for id, (stage, result) in sound.items() if stage == furthest}
    measured = measure_rules(lab, rules, [trainings[id].latest for id in front])
    values = {id: [entry["value"] for entry in own] for id, own in zip(front, measured, strict=True)}
    return survivors(front, rank_by_rules(front, rules, values, (lab.env.random, lab.env.idle)), keep)


def _note(bench: Bench, candidate: Candidate, training: Training) -> Training:
    candidate.env_steps = training.steps
    if training.fault:
        candidate.fail(training.fault)
    else:
        candidate.result = training.record.result
        rates = [point.result.success or 0.0 for point in training.record.curve if point.result]
        candidate.success_in_training = sum(rates) / max(len(rates), 1)
        candidate.stage = training.latest.relative_to(bench.run.path).as_posix()
    bench.record(candidate)
    return training
