"""A suite's curriculum goes on across a pause, and every evaluation is at its end."""

import numpy as np
import pytest

from rewardsmith.data.description import Description, FieldRange
from rewardsmith.data.metrics import Result, TrainingLog, measures
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl import jobs
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.trial_slice import TrialState
from rewardsmith.task.taskfile import parse_task
from rewardsmith.workers.job import Context

REWARD = RewardSpec("def reward(s, prev):\n    return {'stage': s.stage, 'level': s.level}")


@pytest.mark.parametrize("envs", [8, 256])
@pytest.mark.parametrize("env", ["mjlab:Toy", "isaaclab:Toy-Managed"])
def test_a_pause_keeps_the_curriculum_and_evaluation_names_its_level(mocks, tmp_path, env, envs):
    data = {
        "goal": "g",
        "env": env,
        "env_kwargs": {"stages": 1, "gain": 0.0},
        "fields": {"stage": {"from": "env.stage"}, "level": {"from": "env.scene.env_origins[:, 1] / 7"}},
        "measure": {"score": "s.stage", "score_by": "min"},
        "rules": {"level": {"value": "s.level", "better": "higher"}},
        "train": {"envs": envs, "rollout": 25, "steps": 200 * envs, "eval_episodes": 25, "epochs": 1},
    }
    task = complete_task(parse_task(data, tmp_path, "task"))
    with make_task_env(task, 2) as task_env:
        task_env.reset([0, 1])
        fields = [FieldRange(field, [], []) for field in task_env.fields]
    described, log, inputs = (
        Description(task, fields, "", False, False, {}, Result(1), Result(1), []),
        TrainingLog(),
        {},
    )
    for until in (0.5, 1.0):
        (out := tmp_path / str(until)).mkdir()
        arguments = described, resolve_config(described), [TrialState(REWARD, 0, log)], until, until == 1, False
        log, inputs = jobs.train.function(Context(inputs, out), *arguments).trials[0].record, {"previous-0": out / "0"}
    before, after = (point.terms for point in log.curve[3:5])
    assert after["stage"].low >= 100 and after["level"].mean >= before["level"].mean > 3
    assert log.holdout.score >= 200 and np.isclose(log.holdout.rules["level"], 24.5, atol=4)
    assert "at step 200 of the curriculum, on all 50 levels of terrain" in measures(log.holdout)
