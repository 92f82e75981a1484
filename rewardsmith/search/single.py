"""Training one given reward, or a baseline, with no search."""

from dataclasses import asdict, replace

from ..runs.candidate import Candidate
from ..task.settings import Task
from .ablation import ablate, terms_to_drop
from .bench import Bench, Ending
from .confirmation import confirmed_result, first_fault, refusal, train_seeds

BASELINES = ("native", "sparse")


def train_one(bench: Bench, task: Task, reward: str, seeds: list[int], ablating: bool = False) -> Ending:
    """`reward` is source code or one of `BASELINES`. The run keeps the first seed's policy for export."""
    run, baseline = bench.run, reward in BASELINES
    # A baseline is not criticised, so there is nothing to explore for.
    bench.describe(replace(task, critic=replace(task.critic, explore_steps=0)) if baseline else task)
    candidate = Candidate(reward if baseline else "reward", 1, code=None if baseline else reward)
    folder = run.candidate_folder(candidate.id)
    if not baseline:
        verdict = bench.lab.criticise(reward, folder).result()
        candidate.findings = verdict.findings
        if verdict.errors:
            candidate.status = "refused"
            run.save_candidate(candidate)
            raise refusal(verdict.errors)
        bench.warn(*map(str, verdict.findings))
    run.save_candidate(candidate)
    terms = terms_to_drop(bench, reward, folder) if ablating else []
    bench.meter.plan("Training", (1 + len(terms)) * len(seeds) * task.train.steps)
    trainings = train_seeds(bench.lab, reward, seeds, folder)
    candidate.env_steps = sum(training.steps for training in trainings)
    if fault := first_fault(trainings):
        candidate.fail(fault)
        run.save_candidate(candidate)
        raise refusal([fault])
    candidate.status, candidate.result = "trained", trainings[0].record.holdout
    candidate.stage = trainings[0].latest.relative_to(run.path).as_posix()
    run.save_candidate(candidate)
    confirmations = {candidate.id: asdict(confirmed_result(trainings, bench.lab.env.random.score)[0])}
    run.save_state(best=candidate.id, selected_by="the user", rounds_done=1, confirmations=confirmations)
    if ablating:
        ablate(bench, trainings, terms)
    return "finished", ""
