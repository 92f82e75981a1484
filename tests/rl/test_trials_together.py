"""Trials share one batch of envs and nothing else, on the host and on a simulator whose arrays are tensors."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

from rewardsmith.envs import make
from rewardsmith.envs.device import NumpyAdapter
from rewardsmith.envs.sim import Reading, Stepped
from rewardsmith.errors import RewardFault
from rewardsmith.rl.trial_slice import save_checkpoint
from rewardsmith.task.field import Field

RIGHT, LEFT = "s.x - prev.x", "prev.x - s.x"


class DeviceLine:
    """The line, with actions from 0 to 4 of which 2 stands still."""

    name, dt, time_limit = "line", 1.0, None
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Box(0.0, 4.0, (1,))

    def __init__(self, num_envs, device):
        self.num_envs, self.device = num_envs, torch.device(device)
        self.fields = {name: Field(name, (), "float64", name) for name in ("x", "unread")}
        self.x, self.rngs = torch.zeros(num_envs, device=device), {}

    def select(self, names):
        self.selected = names

    def reset(self, ids, seeds):
        self.rngs |= {} if seeds is None else dict(zip(ids, map(np.random.default_rng, seeds), strict=True))
        self.x[ids] = torch.tensor([self.rngs[env].uniform(-0.1, 0.1) for env in ids], device=self.device).float()
        return self.show(self.x[ids])

    def step(self, actions, live):
        assert actions.device == self.x.device and ((actions >= 0) & (actions <= 4)).all()
        self.x += 0.06 * (actions[:, 0] - 2)
        return Stepped(self.show(self.x), actions[:, 0], self.x >= 1, torch.zeros_like(self.x, dtype=bool))

    def show(self, x):
        return Reading({"obs": x[:, None]}, dict.fromkeys(self.selected, x))

    def close(self):
        pass


@pytest.fixture
def device_line(describe, device, monkeypatch):
    monkeypatch.setattr(make, "open_sim", lambda task, loader, num_envs: NumpyAdapter(DeviceLine(num_envs, device)))
    env = describe(eval_episodes=2)
    return replace(env, task=replace(env.task, train=replace(env.task.train, sim="warp")))


@pytest.fixture(params=["host", "device"])
def env(request, describe):
    on_host = request.param == "host"
    return describe(trainer="population", eval_episodes=2) if on_host else request.getfixturevalue("device_line")


@pytest.fixture
def weights(env, start):
    """Those of the last trial after three iterations."""

    def trained(*rewards):
        return flat(start(env, *rewards)[1], len(rewards) - 1)

    return trained


def flat(learner, k, iterations=3):
    learner.learn(iterations)
    policy = learner.policy(k)
    return np.concatenate([each.ravel() for each in (*policy.weights, policy.log_std, policy.obs_std)])


def test_each_learns_its_own_reward(env, start):
    _, learner = start(env, RIGHT, LEFT)
    learner.learn(6)
    obs = np.zeros((1, 1), np.float32)
    assert learner.policy(0).act(obs) > 0.5 and learner.policy(1).act(obs) < -0.5


@pytest.mark.parametrize("neighbour", ["1e9 * s.x", "-s.action[:, 0] * s.x", "0.0"])
def test_a_trial_does_not_depend_on_its_neighbours_reward(weights, neighbour):
    np.testing.assert_array_equal(weights(neighbour, RIGHT), weights(LEFT, RIGHT))


def test_nor_on_how_many_neighbours_it_has_but_for_torchs_rounding(env, weights, device):
    in_numpy = env.task.train.sim == "generic" and device == "cpu"
    np.testing.assert_allclose(weights(RIGHT), weights(LEFT, LEFT, RIGHT), atol=0 if in_numpy else 1e-3, rtol=0)


@pytest.mark.parametrize(
    ("broken", "code"), [("np.log(9.5 - s.step)", "non-finite"), ("[s.x][int(s.step.max() > 9)]", "crash")]
)
def test_a_reward_that_breaks_takes_out_its_own_trial_alone(env, start, weights, broken, code):
    vec_env, learner = start(env, broken, RIGHT)
    np.testing.assert_array_equal(flat(learner, 1), weights(LEFT, RIGHT))
    assert {k: fault.finding.code for k, fault in vec_env.faults.items()} == {0: code}
    with pytest.raises(RewardFault):
        start(env, broken)[1].learn(3)


def test_so_do_weights_that_become_nan(env, start, weights):
    vec_env, learner = start(env, LEFT, RIGHT)
    learner.learn(1)
    learner.exp_avg[0] = np.nan
    np.testing.assert_array_equal(flat(learner, 1), weights(LEFT, RIGHT))
    assert list(vec_env.faults) == [0] and "weights became NaN" in vec_env.faults[0].finding.message


def test_a_job_reports_each_fault_and_finishes_the_other_trials(env, train):
    *faulty, (sound,) = train(env, "def reward(s:", "np.log(9.5 - s.step)", "s.x - 1")
    assert [(each.record, each.finding.code, each.env_steps) for (each,) in faulty] == [
        (None, "syntax", 0),
        (None, "non-finite", 9 * 16),
    ]
    assert sound.finding is None and sound.record.holdout.success == 1.0
    ((alone,),) = train(env, "np.log(9.5 - s.step)")
    assert (alone.record, alone.finding.code) == (None, "non-finite")


def test_a_checkpoint_holds_one_trial_and_fits_any_place(env, start, tmp_path):
    (_, saved), (_, alone) = start(env, LEFT, RIGHT, LEFT, LEFT), start(env, RIGHT)
    saved.learn(2)
    alone.load_state_dict(0, saved.state_dict(1))
    np.testing.assert_array_equal(flat(alone, 0, 2), flat(saved, 1, 2))
    np.testing.assert_equal(alone.state_dict(0), saved.state_dict(1))
    save_checkpoint(saved.state_dict(1), tmp_path / "among four.npz")
    save_checkpoint(alone.state_dict(0), tmp_path / "alone.npz")
    assert (tmp_path / "among four.npz").stat().st_size < 1.1 * (tmp_path / "alone.npz").stat().st_size


def test_a_pause_changes_nothing_on_a_device_either(device_line, train):
    rewards = RIGHT, "-np.abs(s.obs[:, 0]) + 0.1 * s.action[:, 0]"
    for (whole,), (*_, last) in zip(
        train(device_line, *rewards), train(device_line, *rewards, pauses=[1, 7]), strict=True
    ):
        np.testing.assert_equal(last.state, whole.state)
        assert last.record == whole.record


def test_guided_sac_trains_on_a_device_too(device_line, train):
    task = device_line.task.updated("train", algo="sac", steps=512, net=[16], minibatch=16)
    guide = "def guide(s):\n    return 4 + 0 * s.x"
    ((_, done),) = train(replace(device_line, task=task), "s.x - 1", guide=guide, pauses=[1])
    assert done.record.holdout.success == 1.0


def test_sb3_trains_on_a_device_too(device_line, train):
    settings = replace(device_line.task.train, trainer="sb3")
    ((_, done),) = train(replace(device_line, task=replace(device_line.task, train=settings)), "s.x - 1", pauses=[5])
    assert done.record.holdout.success == 1.0
