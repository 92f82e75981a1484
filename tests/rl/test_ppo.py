"""Our PPO against Stable-Baselines3's, and against values worked out by hand."""

import itertools

import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common import running_mean_std
from stable_baselines3.common.buffers import RolloutBuffer

from rewardsmith.rl import ppo
from rewardsmith.rl.networks import ActorCritic, Batch, assign
from rewardsmith.rl.ppo import RunningMeanStd, compute_advantages
from rewardsmith.rl.torch_backend import TorchActorCritic
from rewardsmith.rl.vec_env import to_numpy

ENVS = {kind: ("known.py:Identity", {"kind": kind}) for kind in ("box", "discrete", "multi")}
ENVS["masked"] = "known.py:Masked", {"kind": "discrete"}
ENVS["masked multi"] = "known.py:Masked", {"kind": "multi"}
ENVS["image"] = "kinds.py:Lamp", {}


def pairs(weights, theirs):
    """Each of one policy's arrays, with SB3's in the same layout."""
    nets = theirs.mlp_extractor
    linear = [*nets.policy_net[::2], theirs.action_net, *nets.value_net[::2], theirs.value_net]
    for (weight, bias), layer in zip(weights.actor + weights.value, linear, strict=True):
        yield from ((weight, layer.weight.T), (bias[0], layer.bias))
    for (weight, bias), layer in zip(weights.convs, getattr(theirs.features_extractor, "convs", []), strict=True):
        yield from ((weight, layer.weight), (bias, layer.bias))
    if hasattr(theirs, "log_std"):
        yield weights.log_std[0], theirs.log_std


@pytest.mark.parametrize(
    ("kind", "kernel"), [*itertools.product(list(ENVS)[:-1], ["numpy", "torch"]), ("image", "torch")]
)
def test_an_update_moves_every_weight_of_each_policy_as_sb3_does(describe, start, monkeypatch, device, kind, kernel):
    name, kwargs = ENVS[kind]
    settings = {"envs": 1, "rollout": 100, "minibatch": 50, "epochs": 4, "learning_rate": 5e-3, "entropy": 0.05}
    sb3_env = describe(name, env_kwargs=kwargs, trainer="sb3", device="cpu", **settings)
    models = [start(sb3_env, reward)[1].model for reward in ("np.sin(s.step)", "s.step % 3")]
    monkeypatch.setattr(ppo, "ActorCritic", {"numpy": ActorCritic, "torch": TorchActorCritic}[kernel])
    where = device if kernel == "torch" else "cpu"
    _, ours = start(describe(name, env_kwargs=kwargs, device=where, **settings), "0", "0")
    for k, model in enumerate(models):
        for own, theirs in pairs(ours.net.weights_of(k), model.policy):
            assign(own, to_numpy(theirs))
        model.collect_rollouts(model.env, model._setup_learn(100)[1], model.rollout_buffer, 100)

    def stacked(name):
        return ours.net.asarray(np.stack([getattr(model.rollout_buffer, name)[:, 0] for model in models]))

    obs, actions, before = stacked("observations"), stacked("actions"), to_numpy(ours.net.params).copy()
    masks = stacked("action_masks") > 0 if "masked" in kind else None
    assert masks is None or (type(models[0]) is MaskablePPO and not masks.all())
    batch = Batch(
        obs, actions, ours.net.log_prob(obs, actions, masks), stacked("advantages"), stacked("returns"), masks
    )
    np.testing.assert_allclose(to_numpy(ours.net.value(obs)), to_numpy(stacked("values")), atol=1e-5)
    # SB3 shuffles with the global generator, which these copy.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        ours.update(batch, [np.random.RandomState(k) for k in range(2)])
    assert np.abs(to_numpy(ours.net.params) - before).mean() > 1e-3
    # Rounding can put a ReLU's input on the other side of zero.
    tolerance = 2e-5 if where == "cpu" and kind != "image" else 2e-4
    for k, model in enumerate(models):
        np.random.seed(k)
        model.train()
        assert model.logger.name_to_value["train/clip_fraction"] > 0
        for own, theirs in pairs(ours.net.weights_of(k), model.policy):
            np.testing.assert_allclose(to_numpy(own), to_numpy(theirs), atol=tolerance, rtol=0)


@pytest.mark.parametrize("kind", ["box", "image"])
def test_weights_start_with_the_singular_values_that_sb3s_have(describe, start, kind):
    name, kwargs = ENVS[kind]
    ours, theirs = (start(describe(name, env_kwargs=kwargs, trainer=each), "0")[1] for each in ("auto", "sb3"))
    for pair in pairs(ours.net.weights_of(0), theirs.model.policy):
        own, other = (np.linalg.svd(to_numpy(array).reshape(len(array), -1), compute_uv=False) for array in pair)
        np.testing.assert_allclose(own, other, atol=1e-5)


def test_advantages_are_sb3s(describe, start):
    """With episodes that terminate and episodes that are truncated, and frozen normalisers."""
    env, learner = start(describe("known.py:Walk", env_kwargs={"edge": 0.4}, horizon=7, envs=3, rollout=30), "native")
    learner.obs_rms.count[:] = learner.ret_rms.count[:] = 1e15
    results, paid, step, pay = [], [], env.step_unpaid, env.pay
    env.step_unpaid = lambda actions: results.append(step(actions)) or results[-1]
    env.pay = lambda: paid.append(pay()) or paid[-1]
    batch = learner.collect_rollout([np.random.default_rng(0)])

    def value(obs):
        return torch.tensor(to_numpy(learner.net.value(learner.net.asarray(obs)))[0])

    space = env.task_env.sim.observation_space
    buffer, starts = RolloutBuffer(30, space, space, "cpu", learner.config.gae_lambda, 0.99, 3), np.ones(3)
    observed = np.split(to_numpy(batch.obs), 30, 1)
    earned = np.concatenate(paid, axis=1).swapaxes(0, 1)
    for obs, rewards, (next_obs, _, terminated, done, *_) in zip(observed, earned, results, strict=True):
        bootstrap = 0.99 * value(next_obs).numpy() * (done & ~terminated)
        buffer.add(obs[0], obs[0], (rewards + bootstrap)[0], starts, value(obs), torch.zeros(3))
        starts = done[0]
    buffer.compute_returns_and_advantage(value(env.obs), starts)
    assert 0 < sum(result.terminated.sum() for result in results) < sum(result.done.sum() for result in results)
    np.testing.assert_allclose(to_numpy(batch.advantages)[0], buffer.advantages.ravel(), atol=1e-5)
    np.testing.assert_allclose(to_numpy(batch.returns)[0], buffer.returns.ravel(), atol=1e-5)


def test_no_advantage_looks_past_the_end_of_its_episode():
    deltas, done = np.array([[0.0, 4, -1, 1], [0, 1, 1, 0]])[:, None, :, None]
    assert compute_advantages(deltas, done, 0.25).ravel().tolist() == [0 + 0.25 * 4, 4, -1, 1]


@pytest.mark.parametrize(("rules", "bootstrapped"), [({}, True), ({"end_on": "s.step == 3"}, False)])
def test_only_an_episode_cut_by_the_time_limit_is_bootstrapped(describe, start, rules, bootstrapped):
    _, learner = start(describe(horizon=3, episode=rules, envs=2, rollout=6), "1.0", gae_lambda=0.0)
    learner.ret_rms.count[:] = 1e15
    for array, value in zip(learner.net.weights.value[-1], (0.0, 50.0), strict=True):
        assign(array, value)
    returns = to_numpy(learner.collect_rollout([np.random.default_rng(0)]).returns).reshape(6, 2)
    going, last = 1 + 0.99 * 50, 1 + 0.99 * 50 * bootstrapped
    np.testing.assert_allclose(returns[:, 0], [going, going, last, going, going, last], rtol=1e-6)


@pytest.mark.parametrize(("rules", "value"), [({}, 5.0), ({"end_on": "s.step == 1"}, 1.0)])
def test_the_value_of_a_constant_reward_is_its_discounted_sum(describe, start, rules, value):
    env, learner = start(describe("known.py:Walk", horizon=2, episode=rules, gamma=0.8, envs=8, rollout=8), "1.0")
    learner.ret_rms.count[:] = 1e15
    learner.learn(30)
    np.testing.assert_allclose(to_numpy(learner.net.value(learner.normalize(env.obs))), value, rtol=0.05)


@pytest.mark.parametrize("library", [np, torch])
def test_each_policys_running_statistics_are_sb3s(device, library):
    def array(values):
        return values if library is np else torch.tensor(values, device=device)

    rows = np.random.default_rng(0).normal(3, np.reshape([1.0, 50], (2, 1, 1)), (2, 90, 3))
    ours, theirs = (
        RunningMeanStd(array(np.zeros((2, 1, 3)))),
        [running_mean_std.RunningMeanStd(shape=(3,)) for _ in rows],
    )
    for part in np.split(rows, [1, 40], axis=1):
        ours.update(array(part))
        for rms, own in zip(theirs, part, strict=True):
            rms.update(own)
    np.testing.assert_allclose(to_numpy(ours.mean)[:, 0], [rms.mean for rms in theirs], rtol=1e-10)
    np.testing.assert_allclose(to_numpy(ours.var)[:, 0], [rms.var for rms in theirs], rtol=1e-10)
    np.testing.assert_allclose(to_numpy(ours.std)[:, 0], rows.std(axis=1), rtol=1e-3)


def test_the_normalisers_count_every_step_once_and_leave_pixels_at_a_fixed_scale(describe, start):
    _, learner = start(describe("kinds.py:Lamp", envs=2, rollout=45, epochs=1), "1.0")
    learner.learn(2)
    np.testing.assert_allclose([learner.obs_rms.count.item(), learner.ret_rms.count.item()], 180, atol=1e-3)
    assert np.allclose(learner.policy(0).obs_std[:-1], 0.25) and learner.policy(0).obs_std[-1] < 0.01


def test_it_leaves_the_global_generators_to_the_env(describe, start):
    _, learner = start(describe(), "s.x")
    before = np.random.get_state()[1].copy(), np.random.get_state()[2], torch.get_rng_state()
    learner.learn(1)
    np.testing.assert_equal(
        (*np.random.get_state()[1:3], torch.get_rng_state().numpy()), (*before[:2], before[2].numpy())
    )
