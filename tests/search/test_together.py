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
from rewardsmith.search.lab import Lab
from rewardsmith.search.together import submit_together
from rewardsmith.workers.job import Call, Job, JobFailed
from rewardsmith.workers.store import store, stored

TERMS = ["prev.x - s.x", "s.x - prev.x", "-abs(s.x)", "s.x - 1.0"]


@pytest.fixture
def batches(monkeypatch):
    """How many members each training job has."""
    sizes, submit = [], Lab.submit

    def counted(lab, job):
        sizes.extend([len(job.call.args["trials"])] if "trials" in job.call.args and not stored(job.into) else [])
        return submit(lab, job)

    monkeypatch.setattr(Lab, "submit", counted)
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
    assert not list(Path("together").glob(".scratch/together*"))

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


def test_sac_is_refused(line):
    with pytest.raises(InputError, match="Use --trainer sb3"):
        rewardsmith.train(line, "native", trainer="population", algo="sac")


@pytest.mark.parametrize("error", [JobFailed("timeout", "It hung."), InputError("diverged", "It blew up.")])
def test_a_member_that_ruins_the_whole_job_is_found_and_the_others_finish(tmp_path, error):
    def submit(job):
        future, members = Future(), job.call.args["trials"]
        if "bad" in members:
            future.set_exception(error)
            return future
        out = tmp_path / "out"
        for number, member in enumerate(members):
            folder = out / str(number)
            folder.mkdir(parents=True)
            (folder / "policy").write_text(member)
        results = [{"name": member} for member in members]
        result = {"trials": results, "cpu_seconds": 6.0 * len(members)}
        store(result, out, job.into)
        future.set_result(result)
        return future

    names = ["a", "b", "c", "bad", "d", "e", "f"]
    jobs = [Job(Call("train", {"trials": [name]}), tmp_path / name) for name in names]
    futures = submit_together(SimpleNamespace(submit=submit, scratch=tmp_path / ".scratch"), jobs)
    assert futures.pop(3).exception() is error
    for name, future in zip("abcdef", futures, strict=True):
        assert future.result() == stored(tmp_path / name) == {"name": name, "cpu_seconds": 6.0}
        assert (tmp_path / name / "policy").read_text() == name
