import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rewardsmith.api.inputs import resolve
from rewardsmith.data.description import Description, FieldRange
from rewardsmith.data.metrics import Result, TrainingLog
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl import jobs
from rewardsmith.rl.config import resolve_config, settings_for
from rewardsmith.rl.learner import make_learner
from rewardsmith.rl.reward_manager import RewardManager
from rewardsmith.rl.runner import open_vec_env
from rewardsmith.rl.trial_slice import TrialState, load_checkpoint
from rewardsmith.runs.layout import CHECKPOINT
from rewardsmith.status import heartbeats_to
from rewardsmith.workers.job import Context


@pytest.fixture(autouse=True, scope="session")
def _one_thread_as_in_a_worker():
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def device():
    return os.environ.get("REWARDSMITH_TEST_DEVICE", "cpu")


@pytest.fixture
def describe(toys, device, monkeypatch):
    """The description of the line, or of another `env` with the score `s.step`, without the play of a probe."""
    # It holds for all these envs, and showing it takes longer than most tests here.
    monkeypatch.setattr("rewardsmith.envs.make.copies_are_independent", lambda *_: True)

    def description(env=None, **settings):
        task = toys / "line.toml"
        if env:
            env = str(toys / env) if ".py:" in env else env
            task = {"goal": "Learn.", "env": env, "horizon": 20, "measure": {"score": "s.step", "score_by": "last"}}
        with resolve(task, {"device": device, **settings}) as resolved:
            task = complete_task(resolved.task)
        with make_task_env(task, 2) as task_env:
            task_env.reset([0, 1])
            fields = [FieldRange(field, [], []) for field in task_env.fields]
        return Description(
            task, fields, "", task_env.actions.discrete, bool(task_env.images), {}, Result(1), Result(1), []
        )

    return description


def spec_of(reward):
    if isinstance(reward, RewardSpec) or reward == "native" or "def reward" in reward:
        return reward if isinstance(reward, RewardSpec) else RewardSpec(reward)
    return RewardSpec(f"import numpy as np\ndef reward(s, prev):\n    return {reward}")


@pytest.fixture
def start():
    """A vector env and its learner, with a trial for each reward. The last trial always has the seed 0."""
    with ExitStack() as stack, np.errstate(all="ignore"):

        def opened(env, *rewards, guide=None, **overrides):
            config, seeds = replace(resolve_config(env), **overrides), list(reversed(range(len(rewards))))
            managers = [RewardManager(spec_of(reward), env.names, config) for reward in rewards]
            vec_env = stack.enter_context(open_vec_env(env.task, managers, seeds, reads=env.names if guide else ()))
            vec_env.demonstrators = {0: guide} if guide else {}
            return vec_env, make_learner(vec_env, config, settings_for(env.task), seeds)

        yield opened


@pytest.fixture
def train(tmp_path_factory):
    """Runs the training job once for each of the `pauses` and once to the end. Gives each trial's slices."""

    def sliced(env, *rewards, pauses=(), start=None, guide=None, demonstrator=None, report=lambda steps: None):
        config, slices = resolve_config(env), [[] for _ in rewards]
        trials = [
            TrialState(spec_of(reward), len(rewards) - 1 - k, TrainingLog(), guide) for k, reward in enumerate(rewards)
        ]
        inputs = {"start-0": start} if start else {}
        for count, iteration in enumerate((*pauses, config.iterations)):
            context = Context(
                inputs | ({"demonstrator-0": demonstrator} if demonstrator else {}), tmp_path_factory.mktemp("slice")
            )
            until = iteration / config.iterations
            done = trials[0].log.env_steps
            with heartbeats_to(lambda steps, done=done: report(done + (steps or 0)), 0):
                results = jobs.train.function(context, env, config, trials, until, count == len(pauses), True).trials
            trials = [replace(trial, log=result.record) for trial, result in zip(trials, results, strict=True)]
            inputs = {f"previous-{k}": Path(context.out, str(k)) for k in range(len(trials))}
            for own, result, folder in zip(slices, results, inputs.values(), strict=True):
                state = result.record and not config.external and load_checkpoint(folder / CHECKPOINT)
                own.append(SimpleNamespace(**vars(result), folder=folder, state=state))
        return slices

    return sliced
