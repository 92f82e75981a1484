"""The population's update against Stable-Baselines3's, and against values worked out by hand."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from rewardsmith.trainer.population.moments import Moments
from rewardsmith.trainer.population.policies import Policies
from rewardsmith.trainer.population.ppo import MAX_NORM, Batch, Rollout, advantages, losses

CPU = torch.device("cpu")


def pairs(policies, member, theirs):
    """Each of our tensors, with SB3's in the same layout."""
    nets = theirs.mlp_extractor
    layers = [*nets.policy_net[::2], theirs.action_net, *nets.value_net[::2], theirs.value_net]
    for (weight, bias), layer in zip([*policies.actor, *policies._critic], layers, strict=True):
        yield weight.detach()[member], layer.weight.detach().T
        yield bias.detach()[member, 0], layer.bias.detach()
    if hasattr(theirs, "log_std"):
        yield policies.log_std.detach()[member, 0], theirs.log_std.detach()


@pytest.mark.parametrize(
    "space", [gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(4), gym.spaces.MultiDiscrete([2, 3])]
)
def test_each_members_weights_move_as_sb3_moves_them(toys, space):
    env = runpy.run_path(toys / "kinds.py")["Noise"]
    settings = {"n_steps": 60, "batch_size": 60, "n_epochs": 12, "learning_rate": 5e-3, "ent_coef": 0.05}
    models = [PPO("MlpPolicy", env(space), device="cpu", seed=seed, **settings) for seed in (0, 1)]
    policies = Policies(5, space, [64, 64], 0.0, [0, 1], CPU)
    for member, model in enumerate(models):
        for ours, theirs in pairs(policies, member, model.policy):
            ours.copy_(theirs)
        model.collect_rollouts(model.env, model._setup_learn(60)[1], model.rollout_buffer, 60)

    def stacked(name):
        return torch.tensor(np.stack([getattr(model.rollout_buffer, name)[:, 0] for model in models]))

    obs, actions = stacked("observations"), stacked("actions").to(torch.int64 if policies.choices else torch.float32)
    log_probs = policies.likelihood(obs, actions)[0].detach()
    batch, start = Batch(obs, actions, log_probs, stacked("advantages"), stacked("returns")), policies.flat.clone()
    for _ in range(12):
        policies.descend(losses(policies, batch, 0.05), 5e-3, MAX_NORM)
    assert (policies.flat - start).abs().mean() > 1e-3
    for member, model in enumerate(models):
        model.set_logger(Logger(None, []))
        model.train()
        assert model.logger.name_to_value["train/clip_fraction"] > 0
        for ours, theirs in pairs(policies, member, model.policy):
            torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_a_cut_episode_is_bootstrapped_an_ended_one_is_not_and_neither_looks_past_its_end():
    def steps(*values):
        return torch.tensor(values).view(1, -1, 1)

    rollout = Rollout(None, None, None, steps(1.0, 1, 1, 1), steps(0.0, 0, 1, 0), steps(0.0, 1, 1, 0))
    gains = advantages(rollout, steps(2.0, 2, 2, 2), steps(2.0, 10, 10, 4), gamma=0.5, trace=0.5)
    assert gains.flatten().tolist() == [0 + 0.25 * 4, 1 + 5 - 2, 1 - 2, 1 + 2 - 2]


def test_moments_are_each_members_own():
    rows = torch.randn(2, 90, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1.0, 50]).view(2, 1, 1)
    moments = Moments(2, 3, torch.float32, CPU)
    for part in rows.split(40, dim=1):
        moments.add(part)
    torch.testing.assert_close(moments.mean[:, 0], rows.mean(dim=1), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(moments.var[:, 0], rows.var(dim=1, correction=0), rtol=1e-3, atol=1e-4)
