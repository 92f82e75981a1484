from dataclasses import replace

import numpy as np
import pytest

from rewardsmith.api.inputs import resolve
from rewardsmith.critic.episode_bank import load_bank, save_bank
from rewardsmith.critic.policies import play_policies
from rewardsmith.data.policy import NumpyPolicy
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.workers.job import Context


@pytest.mark.parametrize(("source", "counterfactuals"), [("standing", True), ("explored", False)])
def test_a_short_trainings_success_gets_counterfactuals_unless_play_has_succeeded(
    toys, tmp_path, source, counterfactuals
):
    with resolve(toys / "line.toml", {}) as resolved:
        task = complete_task(resolved.task, test_copies=False)
    with make_task_env(task, 1) as task_env:
        (success,) = play(task_env, [7], lambda *_: np.ones((1, 1), "f"), "explored")
    folders = {name: tmp_path / name for name in ("bank", "trained", "out")}
    for folder in folders.values():
        folder.mkdir()
    save_bank([replace(success, source=source)], folders["bank"])
    zero, one = np.zeros(1), np.ones(1)
    right = NumpyPolicy([np.zeros((1, 1))], [one], "tanh", "gaussian", zero, one, 10.0, zero, one, np.zeros(0, int))
    right.save(folders["trained"] / "policy.npz")
    out = folders.pop("out")
    play_policies.function(Context(folders, out), task, ["trained"])
    assert bool({episode.source for episode in load_bank([out], ())[0]} - {"trained", "idle"}) is counterfactuals
