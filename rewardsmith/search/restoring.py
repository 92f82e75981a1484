"""Training a candidate of a finished round again, where its files were lost."""

from ..errors import Finding
from ..runs.candidate import Candidate
from ..runs.layout import ANALYSIS, RESULT
from .bench import Bench
from .rounds import settled_candidates
from .trainings import Training, advance, analyse


def restore(bench: Bench) -> None:
    """Their seeds are the same, so their results are too, unless the env ignores its seed."""
    run = bench.run
    for candidate in settled_candidates(run):
        jobs = (run.path / (candidate.stage or ""), run.candidate_folder(candidate.id) / ANALYSIS)
        if candidate.stage and not all((job / RESULT).is_file() for job in jobs):
            bench.meter.plan(f"Training {candidate.id} again", candidate.env_steps)
            _train_again(bench, candidate)


def _train_again(bench: Bench, candidate: Candidate) -> None:
    assert candidate.code and candidate.stage
    lab, folder = bench.lab, bench.run.candidate_folder(candidate.id)
    training = Training(candidate.code, bench.task.search.seed, folder, bench.warm_start)
    while not training.fault and training.latest != bench.run.path / candidate.stage:
        training = advance(lab, [training])[0].result()
    fault = training.fault
    if not fault and (found := analyse(lab, training).result().get("finding")):
        fault = Finding(**found)
    if fault:
        candidate.fail(fault)
    elif not candidate.by_seed:
        candidate.result = training.record.result
    bench.record(candidate)
