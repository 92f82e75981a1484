"""What every learner must do, and that `sb3` is Stable-Baselines3 as it is."""

import numpy as np
import pytest
import stable_baselines3
from stable_baselines3.common.vec_env import VecNormalize

import rewardsmith
from rewardsmith.data.policy import NumpyPolicy
from rewardsmith.errors import InputError
from rewardsmith.rl.config import ALGORITHMS
from rewardsmith.rl.trial_slice import load_checkpoint, save_checkpoint
from rewardsmith.rl.vec_env import to_numpy

SMALL = {"net": [16, 16], "steps": 256, "envs": 4, "rollout": 8, "minibatch": 16, "eval_episodes": 2}
CASES = [(None, {"trainer": trainer, "algo": algo}) for algo in ALGORITHMS for trainer in ALGORITHMS[algo].learners]
CASES += [("kinds.py:Lamp", {"trainer": trainer}) for trainer in ("auto", "sb3")]


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_a_learners_state_survives_a_checkpoint(describe, start, tmp_path, name, settings):
    description = describe(name, **SMALL, **settings)
    (env, saved), (other_env, fresh) = start(description, "s.step"), start(description, "s.step")
    saved.learn(2)
    save_checkpoint(saved.state_dict(0), tmp_path / "state.npz")
    fresh.load_state_dict(0, load_checkpoint(tmp_path / "state.npz"))
    np.testing.assert_equal(fresh.state_dict(0), saved.state_dict(0))
    np.testing.assert_array_equal(fresh.policy(0).act(env.obs[0]), saved.policy(0).act(env.obs[0]))
    fresh.learn(3)
    assert env.rewards[0].steps == 64 and other_env.rewards[0].steps == 32


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_a_warm_start_takes_over_the_policy(describe, start, name, settings):
    description = describe(name, **SMALL, **settings)
    (_, earlier), (_, later) = start(description, "s.step"), start(description, "s.step")
    earlier.learn(2)
    later.warm_start(0, policy := earlier.policy(0))
    for ours, theirs in zip([later.policy(0), *later.policy(0).encoders], [policy, *policy.encoders], strict=True):
        np.testing.assert_equal([ours.weights, ours.biases], [theirs.weights, theirs.biases])
    later.learn(1)
    np.testing.assert_allclose(later.policy(0).obs_mean, policy.obs_mean, atol=1e-3)
    np.testing.assert_allclose(later.policy(0).obs_std, policy.obs_std, atol=1e-3)


def test_a_policy_of_ours_starts_sb3_with_some_noise_back_and_another_layout_is_refused(describe, train):
    ((earlier,),) = train(describe(**SMALL, log_std=-2.0), "s.x")
    frozen = {**SMALL, "trainer": "sb3", "learning_rate": 1e-9, "log_std": 0.0}
    ((later,),) = train(describe(**frozen), "s.x", start=earlier.folder / "policy.npz")
    first, second = (NumpyPolicy.load(each.folder / "policy.npz") for each in (earlier, later))
    np.testing.assert_allclose(second.weights[0], first.weights[0], atol=1e-6)
    np.testing.assert_allclose(second.log_std, first.log_std / 2, atol=1e-6)
    with pytest.raises(InputError, match=r"layers of \[16, 16, 1\], and this task's"):
        train(describe(), "s.x", start=earlier.folder / "policy.npz")


@pytest.mark.parametrize(("name", "settings"), [case for case in CASES if case[1]["trainer"] == "sb3"])
def test_the_numpy_policy_acts_as_sb3s(describe, start, name, settings):
    env, learner = start(describe(name, **SMALL, **settings), "s.step")
    learner.learn(2)
    obs = np.random.default_rng(0).uniform(-1, 1, (30, env.obs.shape[-1])).astype(np.float32)
    theirs = learner.model.predict(learner.normalizer.normalize_obs(obs), deterministic=True)[0]
    np.testing.assert_allclose(learner.policy(0).act(obs), theirs.reshape(30, -1), atol=1e-5)


@pytest.mark.parametrize("name", [None, "kinds.py:Lamp"])
def test_the_numpy_policy_acts_as_our_networks(describe, start, name):
    env, learner = start(describe(name, **SMALL), "s.step", "-s.step")
    learner.learn(2)
    obs = np.random.default_rng(0).uniform(-1, 1, (2, 30, env.obs.shape[-1])).astype(np.float32)
    ours = to_numpy(learner.net.sample(learner.normalize(obs), 0.0))
    np.testing.assert_allclose([learner.policy(k).act(obs[k]) for k in range(2)], ours, atol=1e-4)


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_sb3_is_unmodified_and_has_our_settings(describe, start, algo):
    _, learner = start(describe(**SMALL, trainer="sb3", algo=algo, entropy=0.07, gamma=0.9), "s.x")
    model, kind = learner.model, getattr(stable_baselines3, algo.upper())
    learner.learn(2)
    assert (
        type(model) is kind
        and type(model.env) is VecNormalize
        and type(model.policy) is kind.policy_aliases["MlpPolicy"]
    )
    for each in (model, model.env, model.policy):
        assert not [name for name in vars(each) if callable(getattr(type(each), name, None))]
    assert (model.batch_size, model.ent_coef, model.gamma, model.env.gamma, model.n_envs) == (16, 0.07, 0.9, 0.9, 4)
    assert model.policy.net_arch == [16, 16] and model.num_timesteps == 64


@pytest.mark.parametrize(("rules", "bootstrapped"), [({}, True), ({"end_on": "s.step == 3"}, False)])
def test_sb3_is_told_which_episodes_the_time_limit_cut(describe, start, rules, bootstrapped):
    _, learner = start(describe(horizon=3, episode=rules, envs=2, rollout=6, trainer="sb3"), "1.0")
    learner.normalizer.ret_rms.count = 1e15
    learner.model.policy.value_net.weight.data[:], learner.model.policy.value_net.bias.data[:] = 0.0, 50.0
    learner.learn(1)
    last = 1 + 0.99 * 50 * bootstrapped
    np.testing.assert_allclose(learner.model.rollout_buffer.rewards[:, 0], [1, 1, last, 1, 1, last], rtol=1e-6)


@pytest.mark.parametrize("trainer", ["auto", "sb3"])
@pytest.mark.parametrize(("kind", "least"), [("box", -3.0), ("discrete", 0.0), ("multi", 0.0)])
def test_it_learns_to_give_back_what_it_is_shown(describe, train, trainer, kind, least):
    settings = {"steps": 4096 if kind == "box" else 2048, "rollout": 16, "gamma": 0.1, "eval_episodes": 4}
    ((done,),) = train(describe("known.py:Identity", env_kwargs={"kind": kind}, trainer=trainer, **settings), "native")
    assert done.record.holdout.native_return >= least


@pytest.mark.parametrize("trainer", ["auto", "sb3"])
def test_it_learns_from_images(describe, train, trainer):
    task = {"fields": {"right": {"from": "info['right']"}}, "measure": {"score": "s.right", "score_by": "mean"}}
    settings = {"steps": 1024, "rollout": 8, "gamma": 0.1, "eval_episodes": 2}
    ((done,),) = train(describe("kinds.py:Lamp", trainer=trainer, **task, **settings), "s.right")
    assert done.record.holdout.score > 0.9


def test_sac_learns_the_line(line):
    assert rewardsmith.train(line, "native", algo="sac", steps=1536, net=[32, 32], learning_rate=3e-3).success == 1.0
