from pathlib import Path

import numpy as np
import pytest

from rewardsmith.core.errors import InputError
from rewardsmith.core.taskfile import parse_task
from rewardsmith.envs.opening import open_world, settle
from rewardsmith.envs.play import play


@pytest.fixture
def settled():
    """A settled task on one of the envs in toy_envs.py."""

    def make(env="Counter", **keys):
        data = {
            "goal": "Count.",
            "env": env if ":" in env or "-" in env else f"toy_envs.py:{env}",
            "horizon": 5,
            **keys,
        }
        return settle(parse_task(data, Path(__file__).parent, "The task"))

    return make


@pytest.fixture
def played(settled):
    """The episodes of idle play, one for each seed."""

    def make(env="Counter", seeds=(0,), num_envs=3, reads=None, **keys):
        world = open_world(settled(env, **keys), num_envs, reads)
        idle = np.tile(world.actions.idle, (num_envs, 1))
        return play(world, seeds, lambda *_: idle, "idle", lambda: None)

    return make


@pytest.fixture
def refusal(played):
    """The message that a task is refused with, at whichever stage."""

    def make(*args, **keys):
        with pytest.raises(InputError) as caught:
            played(*args, **keys)
        return caught.value.message

    return make
