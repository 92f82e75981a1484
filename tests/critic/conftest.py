from concurrent.futures import Executor, Future
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

from rewardsmith.api.inputs import resolve
from rewardsmith.files import read_json, write_json
from rewardsmith.runs.layout import RESULT, Layout
from rewardsmith.search.jobs import JobClient, open_jobs
from rewardsmith.search.progress import ProgressTracker, Silent
from rewardsmith.workers.job import Context


@pytest.fixture(scope="session")
def critic_of(tmp_path_factory):
    """For a task file, a function from a reward's source to its critique. Each env is probed once."""
    with ExitStack() as stack:

        @cache
        def critic(task_file):
            folder = tmp_path_factory.mktemp("critic")
            task = stack.enter_context(resolve(task_file, {"workers": 1})).task
            jobs = stack.enter_context(open_jobs(task, folder))
            jobs.probe(task)
            return jobs.criticise

        yield critic


@pytest.fixture(scope="session")
def puck_critic(critic_of, cases):
    return critic_of(cases / "task.toml")


@pytest.fixture
def runner(tmp_path, monkeypatch):
    """Makes the task of `runner.py`, in a working directory of its own."""
    monkeypatch.chdir(tmp_path)

    def task(factory="Runner", fields=None, **env_kwargs):
        return {
            "goal": "Run to the flag.",
            "env": f"{Path(__file__).with_name('runner.py')}:{factory}",
            "horizon": 20,
            "env_kwargs": env_kwargs,
            "fields": fields or {},
            "measure": {"success": "s.terminated", "score": "s.x", "score_by": "last"},
            "train": {"eval_episodes": 13},
            "search": {"workers": 1},
            "critic": {"explore_steps": 1500},
        }

    return task


class AtOnce(Executor):
    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


class InProcess(JobClient):
    """Runs each job here and now, which spares a test the start of a worker."""

    def __init__(self, task, folder):
        super().__init__(None, AtOnce(), Layout(folder), ProgressTracker(Silent()))
        with resolve(task, {}) as resolved:
            self.probe(resolved.task)

    def run(self, job):
        module, name = job.call.name.split(":")
        job.into.mkdir(parents=True, exist_ok=True)
        result = getattr(import_module(module), name).run(Context(job.inputs, job.into), job.call.args)
        write_json(job.into / RESULT, result)
        return job.call.read(read_json(job.into / RESULT))


@pytest.fixture(scope="session")
def probed(tmp_path_factory):
    """For a task, a `JobClient` that has probed it."""
    return lambda task: InProcess(task, tmp_path_factory.mktemp("jobs"))
