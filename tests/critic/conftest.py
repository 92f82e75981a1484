from contextlib import ExitStack
from functools import cache

import pytest

from rewardsmith.api.inputs import resolve
from rewardsmith.search.jobs import open_jobs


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
