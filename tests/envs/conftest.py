from pathlib import Path

import numpy as np
import pytest

from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.errors import InputError
from rewardsmith.task.taskfile import parse_task


@pytest.fixture
def completed():
    """A completed task on one of the envs in toy_envs.py."""

    def make(env="Counter", **keys):
        data = {
            "goal": "Count.",
            "env": env if ":" in env or "-" in env else f"toy_envs.py:{env}",
            "horizon": 5,
            **keys,
        }
        return complete_task(parse_task(data, Path(__file__).parent, "The task"))

    return make


@pytest.fixture
def played(completed):
    """The episodes of idle play, one for each seed."""

    def make(env="Counter", seeds=(0,), num_envs=3, reads=None, **keys):
        task_env = make_task_env(completed(env, **keys), num_envs, reads)
        idle = np.tile(task_env.actions.idle, (num_envs, 1))
        return play(task_env, seeds, lambda *_: idle, "idle")

    return make


@pytest.fixture
def refusal(played):
    """The message that a task is refused with, at whichever stage."""

    def make(*args, **keys):
        with pytest.raises(InputError) as caught:
            played(*args, **keys)
        return caught.value.message

    return make
