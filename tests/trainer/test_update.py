"""Our rollouts and update against Stable-Baselines3's own."""

import copy
import runpy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from rewardsmith.trainer.ppo import BatchedPPO
from rewardsmith.trainer.update import FlatAdam


@pytest.mark.parametrize(
    "space", [gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(4), gym.spaces.MultiDiscrete([2, 3])]
)
def test_the_numpy_update_moves_every_weight_as_sb3_does(toys, space):
    env = runpy.run_path(toys / "kinds.py")["Noise"]
    settings = {"n_steps": 100, "batch_size": 50, "n_epochs": 4, "learning_rate": 5e-3, "ent_coef": 0.05, "seed": 0}
    theirs = PPO("MlpPolicy", env(space), device="cpu", **settings)
    flat = {"optimizer_class": FlatAdam, "optimizer_kwargs": {"eps": 1e-5}}
    ours = BatchedPPO("MlpPolicy", env(space), device="cpu", policy_kwargs=flat, **settings)
    start = copy.deepcopy(theirs.policy.state_dict())
    ours.policy.load_state_dict(start)
    _, callback = theirs._setup_learn(100)
    theirs.collect_rollouts(theirs.env, callback, theirs.rollout_buffer, 100)
    ours.rollout_buffer = copy.deepcopy(theirs.rollout_buffer)
    for model in (theirs, ours):
        model.set_logger(Logger(None, []))
        np.random.seed(1)
        model.train()
    assert theirs.logger.name_to_value["train/clip_fraction"] > 0
    for name, weights in theirs.policy.state_dict().items():
        assert not torch.allclose(weights, start[name], atol=1e-3)
        torch.testing.assert_close(ours.policy.state_dict()[name], weights, atol=2e-5, rtol=0)
