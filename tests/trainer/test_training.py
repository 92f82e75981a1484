from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.envs.make import make_task_env, settle
from rewardsmith.task.settings import Task, TrainSettings
from rewardsmith.trainer.paying import Payer
from rewardsmith.trainer.plan import make_plan
from rewardsmith.trainer.sb3 import Sb3Trainer
from rewardsmith.trainer.seat import Seat
from rewardsmith.trainer.vecenv import RewardedEnv


def trainer_for(line, source, **settings):
    with resolve(line, settings) as resolved:
        task = settle(resolved.task)
    plan = make_plan(task, discrete=False)
    payer = Payer(source, ["x", "step"], plan.envs)
    env = RewardedEnv(make_task_env(task, plan.envs), Seat(payer, range(plan.envs)), lambda: None)
    return Sb3Trainer(env, plan, task.train, 0), env


@pytest.mark.parametrize(("rules", "bootstrapped"), [({}, True), ({"end_on": "s.step == 3"}, False)])
def test_only_an_episode_cut_by_the_time_limit_is_bootstrapped(line, rules, bootstrapped):
    trainer, _ = trainer_for(line, "def reward(s):\n    return 1.0", horizon=3, episode=rules, envs=2, rollout=6)
    model = trainer._model
    trainer._env.ret_rms.count = 1e15
    with torch.no_grad():
        model.policy.value_net.weight[:], model.policy.value_net.bias[:] = 0.0, 50.0
    trainer.advance(1)
    last = 1 + 0.99 * 50 * bootstrapped
    np.testing.assert_allclose(model.rollout_buffer.rewards[:, 0], [1, 1, last, 1, 1, last], rtol=1e-6)


def test_no_reward_and_no_memory_spans_a_reset(line):
    source = "MEMORY = {'n': 0}\ndef reward(s, prev, mem):\n    mem.n += 1\n    return {'n': mem.n, 'x': s.x - prev.x}"
    _, env = trainer_for(line, source, horizon=3, envs=2)
    paid = [env.step(np.ones((2, 1), np.float32))[1][0] for _ in range(6)]
    np.testing.assert_allclose(paid, np.array([1, 2, 3, 1, 2, 3]) + 0.12)


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_the_numpy_policy_acts_as_sb3s_and_survives_a_checkpoint(line, algo):
    source, settings = "def reward(s):\n    return s.x", {"algo": algo, "net": [16, 16], "steps": 1024}
    trainer, _ = trainer_for(line, source, **settings)
    trainer.advance(1)
    obs = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
    theirs = trainer._model.predict(trainer._env.normalize_obs(obs), deterministic=True)[0]
    np.testing.assert_allclose(trainer.network().act(obs), theirs, atol=1e-5)
    trainer.save(Path("checkpoint.pt"))
    fresh, _ = trainer_for(line, source, **settings)
    fresh.load(Path("checkpoint.pt"))
    np.testing.assert_array_equal(fresh.network().act(obs), trainer.network().act(obs))


def test_sac_learns_the_line(line):
    assert rewardsmith.train(line, "native", algo="sac", steps=1536, net=[32, 32], learning_rate=3e-3).success == 1.0


@pytest.mark.parametrize("steps", [2, 7, 100, 999, 60_000, 123_457, 1_000_000, 50_000_000])
def test_a_plan_never_exceeds_its_budget_and_wastes_little(steps):
    plan = make_plan(replace(Task("goal", "env", 100), train=TrainSettings(steps=steps)), discrete=False)
    assert (0.97 if steps > 10_000 else 0.5) * steps <= plan.size * plan.iterations <= steps
