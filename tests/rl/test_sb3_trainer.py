"""Every algorithm of Stable-Baselines3 and sb3-contrib, and `[train.kwargs]`."""

import pickle
import pkgutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC

from rewardsmith.data import episodes
from rewardsmith.data.policy import NumpyPolicy
from rewardsmith.envs.make import make_task_env
from rewardsmith.errors import InputError
from rewardsmith.rl.config import ALGORITHMS, can_pause, require_learner, settings_for
from rewardsmith.rl.evaluation import evaluate_policies

TINY = {"trainer": "sb3", "steps": 64, "eval_episodes": 1, "net": [8], "horizon": 10}
EARLY = {"learning_starts": 56, "batch_size": 8}
MASKED = "known.py:Masked", {"env_kwargs": {"kind": "multi"}}
# The pendulum's torque runs from -2 to 2. The line's observation is one that SB3 does not take.
CASES = {
    "a2c": ("CartPole-v1", {}),
    "ddpg": ("Pendulum-v1", {"kwargs": EARLY}),
    "dqn": ("CartPole-v1", {"kwargs": EARLY}),
    "td3": (None, {"kwargs": EARLY}),
    "ars": ("Pendulum-v1", {"kwargs": {"n_delta": 2}}),
    "crossq": ("Pendulum-v1", {"kwargs": EARLY}),
    "MaskablePPO": MASKED,
    "QR-DQN": ("CartPole-v1", {"kwargs": {**EARLY, "policy_kwargs": {"n_quantiles": 5}}}),
    "tqc": ("Pendulum-v1", {"kwargs": EARLY}),
    "trpo": ("Pendulum-v1", {"kwargs": {"n_steps": 32, "batch_size": 32, "normalize": False}}),
    "ppo": (MASKED[0], {**MASKED[1], "kwargs": {"n_epochs": 1}}),
}


@pytest.fixture(autouse=True)
def _small_working_folder(tmp_path, monkeypatch):
    """A trainer works in a copy of it."""
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("algo", CASES)
def test_each_algorithm_trains_and_its_numpy_policy_plays_the_episode_that_its_model_played(describe, train, algo):
    name, settings = CASES[algo]
    env = describe(name, algo=algo, **TINY, **settings)
    require_learner(env)
    ((done,),) = train(env, "native")
    assert done.env_steps >= 60 and done.record.holdout.lost == 0
    kind = "maskable_ppo" if env.task.probed.masked else settings_for(env.task).algo
    assert pkgutil.resolve_name(ALGORITHMS[kind].sb3).load(done.folder / "model.zip").num_timesteps == done.env_steps
    (stored,) = episodes.load(done.folder / "episodes.npz")
    with make_task_env(env.task, 1) as task_env:
        ((again,),) = evaluate_policies(task_env, [(NumpyPolicy.load(done.folder / "policy.npz"), [stored.seed])], 1)
    np.testing.assert_allclose(again.rows["action"], stored.rows["action"], atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{"algo": "RecurrentPPO", "epochs": 1}, {"kwargs": {"policy_kwargs": {"activation_fn": "nn.ELU"}}}]
)
def test_an_actor_of_another_form_is_kept_as_sb3_saves_it(describe, train, settings):
    ((done,),) = train(describe("Pendulum-v1", **TINY, envs=2, minibatch=64, **settings), "native")
    assert done.files == ["episodes.npz", "latest-episodes.npz", "model.zip", "vecnormalize.pkl"]


def test_kwargs_beat_our_settings_and_leave_the_others(describe, train):
    policy = {"activation_fn": "ReLU", "net_arch": {"pi": [5], "vf": [6]}}
    kwargs = {"policy": "MlpPolicy", "n_steps": 16, "clip_range": 0.1, "gamma": 0.5, "policy_kwargs": policy}
    kwargs["normalize"] = {"norm_obs": True, "norm_reward": False, "clip_obs": 5}
    ((done,),) = train(describe("Pendulum-v1", **TINY, entropy=0.07, kwargs=kwargs), "native")
    model = PPO.load(done.folder / "model.zip")
    assert (model.n_steps, model.clip_range(1), model.gamma, model.ent_coef) == (16, 0.1, 0.5, 0.07)
    normalizer = pickle.loads((done.folder / "vecnormalize.pkl").read_bytes())
    assert (normalizer.norm_obs, normalizer.norm_reward, normalizer.clip_obs, normalizer.gamma) == (True, False, 5, 0.5)
    assert model.policy.activation_fn is torch.nn.ReLU and done.env_steps == 64
    assert NumpyPolicy.load(done.folder / "policy.npz").layout.endswith("layers of [5, 1]")

    kwargs = {**EARLY, "train_freq": [2, "step"], "buffer_size": 1e2}
    ((done,),) = train(describe("Pendulum-v1", **TINY, algo="sac", kwargs=kwargs), "native")
    assert SAC.load(done.folder / "model.zip").train_freq.frequency == 2 and "policy.npz" in done.files


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kwargs": {"n_step": 8}}, "`train.kwargs.n_step` is no argument of PPO. Did you mean `n_steps`"),
        ({"kwargs": {"policy_kwargs": {"netarch": []}}}, "Did you mean `net_arch`"),
        ({"kwargs": {"policy_kwargs": {"activation_fn": "RelLU"}}}, "Did you mean `ReLU`"),
        ({"kwargs": {"policy_kwargs": "dict(net_arch=[4])"}}, "takes no text|should be a table"),
        ({"kwargs": {"policy": "MLPPolicy"}}, "Did you mean `MlpPolicy`"),
        ({"kwargs": {"learning_rate": "lin_3e-4"}}, "takes no text"),
        ({"kwargs": {"normalize": "{'norm_obs': True}"}}, "should be true, false or a table"),
        ({"kwargs": {"normalize": {"norm_rewards": False}}}, "of VecNormalize. Did you mean `norm_reward`"),
        ({"kwargs": {"normalize": {"norm_obs": "false"}}}, "`train.kwargs.normalize.norm_obs` .* true or false"),
        ({"kwargs": {"seed": 1}}, "Each training is given its own"),
        ({"kwargs": {"n_steps": 8}, "trainer": "auto"}, "Use --trainer sb3 or --confirm-with sb3"),
        ({"algo": "recurent_ppo"}, "Did you mean `recurrent_ppo`"),
        ({"algo": "td3", "trainer": "auto"}, "The auto trainer has no TD3. Use --trainer sb3"),
        ({"algo": "dqn"}, "DQN needs discrete actions"),
        ({"trainer": "sb"}, "Did you mean `sb3`"),
        ({"confirm_with": "train.py"}, "Write `train.py:train`"),
        ({"env": MASKED[0], **MASKED[1], "algo": "a2c"}, "A2C cannot follow the env's action masks"),
    ],
)
def test_settings_that_cannot_work_are_refused(describe, train, settings, cause):
    with pytest.raises(InputError, match=cause):
        require_learner(env := describe(**TINY | settings))
        train(env, "native")


def test_kwargs_and_an_algorithm_for_confirmation_leave_the_search_to_our_ppo(describe):
    env = describe(confirm_with="sb3", algo="TQC", kwargs={"tau": 0.1})
    require_learner(env)
    assert settings_for(env.task) == replace(env.task.train, algo="ppo", kwargs={}) and can_pause(env.task)
    assert settings_for(env.task, "sb3") == replace(env.task.train, trainer="sb3", algo="tqc")


def test_sb3s_ppo_follows_masks_across_a_pause(describe, train):
    ((_, done),) = train(describe(MASKED[0], **MASKED[1], **TINY, envs=2, rollout=16), "native", pauses=[1])
    assert done.record.env_steps == 64 and not any(point.result and point.result.lost for point in done.record.curve)
