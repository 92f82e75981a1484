"""Held actions and short episodes in training, and the choice of them."""

from dataclasses import replace

import numpy as np
import pytest

from rewardsmith.data.metrics import Result
from rewardsmith.errors import InputError
from rewardsmith.rl.config import resolve_config, settings_for
from rewardsmith.rl.sac import draw_bursts
from rewardsmith.task.settings import Dynamics

SMALL = {"net": [16], "minibatch": 16, "eval_episodes": 2}
SETTLES = Dynamics(sluggish=True, settling_steps=60)


def probed(env, dynamics=SETTLES, **found):
    return replace(env, task=env.task.updated("probed", dynamics=dynamics, **found))


def test_auto_takes_sac_with_held_actions_and_short_episodes_where_the_env_settles(describe):
    env = describe("arm.py:Arm", horizon=500, steps=100_000)
    config = resolve_config(probed(env))
    assert (settings_for(probed(env).task).algo, config.action_repeat, config.episode_steps) == ("sac", 4, 128)
    assert 97_000 < config.size * config.iterations <= 100_000
    assert settings_for(env.task).algo == settings_for(probed(env, Dynamics(sluggish=True)).task).algo == "ppo"
    assert settings_for(probed(env, start_algo="ppo").task).algo == "ppo"


@pytest.mark.parametrize(
    "settings", [{"algo": "ppo"}, {"entropy": 0.0}, {"rollout": 8}, {"trainer": "sb3"}, {"confirm_with": "sb3"}]
)
def test_settings_that_were_written_for_ppo_keep_it(describe, settings):
    env = probed(describe("arm.py:Arm", horizon=500, **settings))
    assert (settings_for(env.task).algo, resolve_config(env).action_repeat) == ("ppo", 1)


def test_both_can_be_turned_off_and_a_guide_has_no_repeat(describe):
    env = probed(describe("arm.py:Arm", horizon=500))
    for settings in ({"action_repeat": 1, "episode_steps": 500}, {"guided": True}):
        config = resolve_config(replace(env, task=env.task.updated("train", **settings)))
        assert (config.action_repeat, config.episode_steps, config.gamma, config.updates > 0) == (1, 0, 0, True)


@pytest.mark.parametrize(("gamma", "learners"), [(0.99, 0.975), (0.999, 0.9975), (0.98, 0.975), (0.9, 0.9), (1.0, 1.0)])
def test_cut_episodes_are_discounted_faster(describe, start, gamma, learners):
    _, learner = start(probed(describe("arm.py:Arm", horizon=500, gamma=gamma)), "native")
    assert learner.gamma == pytest.approx(learners, abs=3e-4)


@pytest.mark.parametrize("settings", [{"algo": "ppo"}, {"trainer": "sb3"}, {"guided": True}])
def test_a_learner_that_would_ignore_the_repeat_is_refused(describe, settings):
    with pytest.raises(InputError, match="action_repeat"):
        describe(action_repeat=2, **settings)


def test_ppos_noise_follows_the_probe(describe):
    env, falls = describe("Ant-v5"), Result(1, endings={"failed": 0.7, "timed out": 0.3})
    configs = map(resolve_config, (env, probed(env, Dynamics(sluggish=True)), replace(env, random=falls)))
    assert [(c.log_std, c.entropy) for c in configs] == [(-0.4, 0.003), (0.0, 0.0), (-1.0, 0.003)]


def test_a_held_action_earns_its_discounted_rewards_and_stops_at_the_episodes_end(describe, start):
    env = describe("arm.py:Arm", horizon=5, envs=1, steps=30, action_repeat=3, **SMALL)
    vec_env, _ = start(env, "s.step")
    first, actions, limits = vec_env.obs, np.ones((1, 1, 2), "f"), np.full((1, 1), 5)
    (whole, discount), (cut, cut_discount) = (vec_env.repeat(actions, 3, 0.5, limits, limits < 0) for _ in range(2))
    assert (whole.rewards.item(), discount.item(), whole.done.item()) == (1 + 2 / 2 + 3 / 4, 1 / 8, False)
    assert (cut.rewards.item(), cut_discount.item(), cut.done.item()) == (4 + 5 / 2, 1 / 4, True)
    np.testing.assert_allclose((cut.next_obs - first)[0, 0, :2], 5 * 0.02, atol=1e-6)


@pytest.mark.parametrize(
    ("reward", "success", "cut"),
    [
        ("s.obs[:, 0]", "s.obs[:, 0] > 2", True),
        ("1.0 * s.truncated", "s.obs[:, 0] > 2", False),
        ("1.0 * s.late", "s.obs[:, 0] > 2", False),
        ("native", "s.step == 40", False),
    ],
)
def test_most_episodes_are_cut_unless_pay_may_come_late_and_the_curve_has_one_envs(
    describe, start, reward, success, cut
):
    task = {"fields": {"late": {"expr": "s.step > 30"}}, "measure": {"success": success, "score": "s.obs[:, 1]"}}
    env = probed(
        describe(
            "arm.py:Arm",
            horizon=40,
            steps=640,
            rollout=5,
            algo="sac",
            action_repeat=2,
            episode_steps=8,
            **task,
            **SMALL,
        )
    )
    vec_env, learner = start(env, reward, updates=1)
    learner.learn(3)
    assert vec_env.task_env.state.step.tolist() == [30, *[6 if cut else 30] * 7]
    learner.learn(4)
    logged = vec_env.rewards[0].curve_point(0).result
    assert (logged.episodes, logged.length) == (1, 40)


def test_a_burst_holds_one_entry_for_a_while_and_spares_the_env_of_the_training_curve():
    bursts = draw_bursts(np.random.default_rng(0), 2000, np.arange(8) > 0, 3)
    held = ~np.isnan(bursts)
    assert not held[:, 0].any() and held.sum(2).max() == 1 and 0.3 < held[:, 1:].any(2).mean() < 0.4
    assert 3 < held.sum() / len(np.unique(bursts[held])) < 4


def test_a_pause_changes_nothing_even_where_episodes_end_within_a_repeat(describe, train):
    settings = {"steps": 960, "envs": 4, "rollout": 4, "action_repeat": 3, "episode_steps": 6, **SMALL}
    settings |= {"algo": "sac", "measure": {"score": "s.obs[:, 0]"}}
    env = probed(describe("known.py:Walk", horizon=13, env_kwargs={"edge": 0.8}, **settings))
    ((whole,),), ((*_, last),) = (train(env, "native", pauses=at) for at in ([], [1, 2, 7]))
    np.testing.assert_equal(last.state, whole.state)
    assert last.record == whole.record and whole.env_steps == 960


def test_hold_counts_env_steps_in_training_and_in_evaluation(describe, train):
    def successes(hold):
        measure = {"success": "(s.step >= 3) & (s.step <= 7)", "hold": hold}
        env = describe("arm.py:Arm", horizon=12, steps=192, envs=2, action_repeat=4, measure=measure, **SMALL)
        ((done,),) = train(env, "native")
        return done.record.curve[-1].result.success, done.record.holdout.success

    assert (successes(5), successes(6)) == ((1, 1), (0, 0))
