"""Whole searches with the population trainer."""

import shutil
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rewardsmith
from rewardsmith.data.policy import NumpyPolicy
from rewardsmith.errors import InputError
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.hyperparameters import TrainConfig
from rewardsmith.runs.layout import Layout
from rewardsmith.search.jobs import JobClient
from rewardsmith.search.progress import ProgressTracker, Silent
from rewardsmith.search.trials import Trial, train_slice
from rewardsmith.workers.job import JobFailed
from rewardsmith.workers.results import stored

TERMS = ["prev.x - s.x", "s.x - prev.x", "-abs(s.x)", "s.x - 1.0"]


@pytest.fixture
def batches(monkeypatch):
    """How many members each training job has."""
    sizes, submit = [], JobClient.submit

    def counted(jobs, job):
        sizes.extend([len(job.call.args["trials"])] if "trials" in job.call.args and not stored(job.into) else [])
        return submit(jobs, job)

    monkeypatch.setattr(JobClient, "submit", counted)
    return sizes


def test_a_round_is_one_batch_that_sheds_its_losers_and_leaves_what_sb3_leaves(line, reply, replay, batches):
    model = replay(*(reply(f'{{"term": {term}}}') for term in TERMS))
    settings = {"model": model, "candidates": 4, "critic": {"screen": "off", "explore_steps": 0}, "repairs": 0}
    ours = rewardsmith.run(line, out="together", trainer="population", **settings)
    assert batches[0] == 4 and 4 > batches[1] > 0 and batches[-1] == 2
    assert ours.best.id in ("r1c2", "r1c4") and ours.best.confirmed.success == 1.0
    theirs = rewardsmith.run(line, out="apart", **settings)
    stages = [Path(run.run, "confirm", run.best.id) for run in (ours, theirs)]
    assert len({frozenset(path.relative_to(stage) for path in stage.rglob("*")) for stage in stages}) == 1
    assert not list(Path("together").glob(".scratch/slice*"))

    rewardsmith.export("together", out="mine")
    exported = NumpyPolicy.load(Path("mine/policy.npz"))
    assert exported.act(np.zeros((1, 1), np.float32)) > 0.5

    shutil.rmtree(stages[0] / "seed-1001")
    batches.clear()
    again = rewardsmith.resume("together", rounds=1)
    assert set(batches) == {1} and again.best.confirmed.success == 1.0


def test_it_learns_discrete_actions(line):
    task = {"goal": "Balance.", "env": "CartPole-v1", "horizon": 100, "measure": {"success": "s.step >= 100"}}
    assert rewardsmith.train(task, "native", trainer="population", steps=12_000, workers=1).success > 0.9


def test_an_algorithm_of_sb3s_is_refused(line):
    with pytest.raises(InputError, match="Use --trainer sb3"):
        rewardsmith.train(line, "native", trainer="population", algo="td3")


@pytest.mark.parametrize("error", [JobFailed("timeout", "It hung."), InputError("diverged", "It blew up.")])
def test_a_member_that_ruins_the_whole_job_is_found_and_the_others_finish(tmp_path, error):
    def submit(job):
        future, names = Future(), [trial["reward"]["source"] for trial in job.call.args["trials"]]
        if "bad" in names:
            future.set_exception(error)
            return future
        for k, name in enumerate(names):
            (job.into / str(k)).mkdir(parents=True)
            (job.into / str(k) / "policy").write_text(name)
        future.set_result({"trials": [done] * len(names), "cpu_seconds": 6.0 * len(names)})
        return future

    done = {"env_steps": 4, "other_steps": 0, "record": {"env_steps": 4}}
    config = TrainConfig(2, 2, 2, 2, 1, 1e-3, 1e-3, 0.9, 0.0, 0.0, [4])
    trials = [Trial(RewardSpec(name), 0, config, tmp_path / name) for name in ["a", "b", "c", "bad", "d", "e", "f"]]
    jobs = SimpleNamespace(submit=submit, paths=Layout(tmp_path), progress=ProgressTracker(Silent()))
    jobs.env = jobs.demonstrator = jobs.demonstrations = None
    trained = train_slice(jobs, trials, 0.5, peak=False)
    assert trained.pop(3).fault.message == error.message
    for name, trial in zip("abcdef", trained, strict=True):
        assert (trial.fault, trial.steps, stored(trial.stage)) == (None, 4, {**done, "cpu_seconds": 6.0})
        assert (trial.stage / "policy").read_text() == name
