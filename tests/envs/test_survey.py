"""What `init` finds in an env."""

import re
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from rewardsmith.critic.survey import survey
from rewardsmith.designer.scaffold import scaffold
from rewardsmith.envs.make import complete_task
from rewardsmith.task.settings import Task
from rewardsmith.task.taskfile import parse_task

HERE = Path(__file__).parent


class Courier(gym.Env):
    """Runs out of time at step `limit`, which it says by `flag`. A strong push is fatal with the chance `risk`."""

    observation_space = action_space = gym.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, limit=30, flag="terminated", risk=0.0):
        self.limit, self.flag, self.risk, self.gravity, self.parcels = limit, flag, risk, 9.81, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.x, self.earned, self.home, self._goal = 0, 0.0, 0.0, 2.0, self.np_random.uniform(50, 60)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t, self.x, self.pushed = self.t + 1, self.x + float(action[0]), float(action[0])
        gap, ease = abs(self._goal - self.x), -(float(action[0]) ** 2)
        if gap < 0.001:
            self.deliver()
        self.earned += ease - gap
        late, dead = self.t >= self.limit, abs(action[0]) > 0.5 and self.np_random.random() < self.risk
        ends = dead or (late and self.flag != "truncated"), late and self.flag != "terminated"
        return np.zeros(1, np.float32), ease - gap, *ends, {"gap": gap, "ease": ease, "there": False, "version": 3}

    def deliver(self):
        self.parcels += 1


def wrapped(**kwargs):
    return gym.wrappers.TimeLimit(Courier(**kwargs), 100)


@pytest.fixture(autouse=True)
def fewer_steps(monkeypatch):
    monkeypatch.setattr("rewardsmith.critic.survey._MOST_STEPS", 1500)


def surveyed(env="Courier", seconds=1e9, **kwargs):
    name = env if "-" in env or ":" in env else f"test_survey.py:{env}"
    return survey.function(None, Task("Go.", name, env_kwargs=kwargs, folder=str(HERE)), seconds)


@pytest.mark.parametrize(
    ("env", "kwargs", "found"),
    [
        ("Courier", {}, (30, "terminated")),
        ("Courier", {"risk": 0.02}, (30, "terminated")),
        ("Courier", {"flag": "both"}, (30, "terminated")),
        ("wrapped", {}, (30, "terminated")),
        ("Courier", {"flag": "truncated", "risk": 1.0}, (30, "truncated")),
        ("wrapped", {"limit": 999}, (100, "truncated")),
        ("Courier", {"limit": 1}, (1, "truncated")),
        ("gymnasium.envs.classic_control:CartPoleEnv", {}, (200, "none")),
        ("toy_envs.py:Counter", {"cuts_at": "random"}, (200, "none")),
        ("Blackjack-v1", {}, (200, "none")),
    ],
)
def test_a_time_limit_is_told_from_other_ends(env, kwargs, found):
    seen = surveyed(env, **kwargs)
    assert (seen.horizon, seen.limit) == found


def test_constants_are_left_out_and_the_reward_is_marked():
    sources = surveyed().sources
    attributes = {"env.t", "env.x", "env._goal", "env.parcels", "env.earned", "getattr(env, 'pushed', None)"}
    assert sources.keys() == {"info['gap']", "info['ease']", "info['there']", *attributes}
    assert {source for source, seen in sources.items() if seen.reward_like} == {"info['ease']", "env.earned"}


def test_with_no_time_it_stops_after_a_few_steps_and_claims_no_limit():
    seen = surveyed(seconds=0)
    assert (seen.limit, seen.sources["env.t"].high) == ("unseen", 1) and "env._goal" in seen.sources


def test_the_task_file_works_with_all_that_it_offers_switched_on():
    text = scaffold("test_survey.py:Courier", "Go.", surveyed(), {})
    text = re.sub(r"^# (\w+ = \{ from|\[rules|value|better)", r"\1", text, flags=re.MULTILINE)
    task = complete_task(parse_task(tomllib.loads(text), HERE, "The task"))
    assert (task.horizon, task.episode.time_limit, list(task.rules)) == (30, 30, ["smooth"])
    assert {"pushed", "goal", "gap"} < task.fields.keys() and "# [variants." in text and "masks" not in text


def test_the_task_file_says_that_there_are_masks():
    assert "has action masks" in scaffold("Taxi-v4", None, surveyed("Taxi-v4"), {})
