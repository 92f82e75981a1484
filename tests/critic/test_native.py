import numpy as np
import pytest

import rewardsmith
from rewardsmith.api.check import _compare
from rewardsmith.critic.native_terms import fit_weights, split_into_terms
from rewardsmith.data import episodes
from rewardsmith.errors import InputError

EXACT = """
def reward(s, prev):
    return {{"forward": {scale} * 3.7219 * (s.x - prev.x), "effort": {scale} * -{effort} * s.action[:, 0] ** 2,
            "flag": {scale} * 5.0 * s.terminated + {offset}}}
"""


def code(scale=1, offset=0, effort=0.0125):
    return EXACT.format(scale=scale, offset=offset, effort=effort)


@pytest.fixture
def draws():
    rng = np.random.default_rng(0)
    return *rng.normal(size=(3, 2000)), (rng.random(2000) < 0.02).astype(float)


def test_weights_and_signs_are_found_and_a_lookalike_is_passed_over(draws):
    speed, effort, other, crash = draws
    rewards = (0.4 * speed - effort**2 - crash + 1.0).astype(np.float32).astype(float)
    info = {"x_velocity": 2 * speed, "reward": rewards, "rewards.speed": speed, "ctrl_cost": effort**2}
    info |= {"rewards.crash": crash, "reward_survive": np.ones(2000), "reward_unused": other}
    weights = fit_weights(rewards, info)
    assert weights == {"rewards.speed": 0.4, "ctrl_cost": -1.0, "rewards.crash": -1.0, "reward_survive": 1.0}
    assert split_into_terms(rewards, info, weights).keys() == weights.keys()


def test_what_info_leaves_out_is_the_remainder(draws):
    speed, _, _, bonus = draws
    rewards, info = speed + 10 * bonus, {"reward_shaping": speed}
    terms = split_into_terms(rewards, info, fit_weights(rewards, info))
    np.testing.assert_allclose(terms["remainder"], 10 * bonus)
    np.testing.assert_allclose(terms["reward_shaping"], speed)


def test_an_entry_that_only_correlates_is_no_term(draws):
    speed, effort, _, _ = draws
    info = {"reward_forward": speed + 0.01 * effort, "episode_reward": np.cumsum(speed), "fast": 1.0 * (speed > 0)}
    assert fit_weights(speed, info) == {}


@pytest.mark.parametrize("sim", ["generic", "processes"])
def test_the_envs_own_reward_is_criticised_by_its_terms(runner, probed, sim):
    jobs = probed(runner(alive=0.5) | {"train": {"sim": sim, "eval_episodes": 13}, "critic": {"explore_steps": 500}})
    critique = jobs.criticise_native()
    assert critique.native_terms == {"reward_forward": 1.0, "effort_cost": -1.0, "remainder": 1.0}
    assert [finding.term for finding in critique.findings if finding.code == "idle-pays"] == ["remainder"]
    assert {"dead-term", "constant-condition"} <= {entry["code"] for entry in critique.not_checked}


def test_a_sound_reward_passes_and_is_stored_where_no_code_can_read_it(runner, probed):
    jobs = probed(runner())
    critique = jobs.criticise_native()
    assert critique.findings == [] and critique.alignment > 0.5
    stored = episodes.load(jobs.bank["explored"] / "episodes.npz")[0]
    assert sorted(stored.rows) == sorted(jobs.env.names) and stored.native is None and not stored.info


def test_an_env_on_a_fast_adapter_has_its_terms_named(probed):
    measure = {"score": "s.obs[:, 5]"}
    task = {"goal": "Hop.", "env": "Hopper-v5", "horizon": 40, "measure": measure, "train": {"eval_episodes": 13}}
    jobs = probed(task | {"critic": {"explore_steps": 500}})
    assert jobs.env.task.train.sim == "batch"
    assert jobs.criticise_native().native_terms == {"reward_forward": 1.0, "reward_ctrl": 1.0, "reward_survive": 1.0}


def test_a_reward_that_is_not_one_number_is_named(runner, probed):
    with pytest.raises(InputError, match=r"one finite number, but at step 1 .* it is array\(\["):
        probed(runner(twist="vector")).criticise_native()


def test_rewards_are_compared_step_for_step(runner, probed):
    jobs = probed(runner())
    same = _compare(jobs, code(), None, "native")
    assert same.equal and 0 < same.largest_difference < 1e-5 and same.distance < 1e-4 and not same.disagreements
    # A weight that is off by under 1%, in the smallest term.
    near = _compare(jobs, code(effort=0.0126), None, "native")
    assert not near.equal and near.scale is None and near.largest_difference == pytest.approx(1e-4, rel=0.02)
    assert near.where.second - near.where.first == pytest.approx(near.largest_difference)
    barely = _compare(jobs, code(effort=0.012503), None, "native")
    assert not barely.equal and barely.offset is None
    moved = _compare(jobs, code(scale=2, offset=-0.5), None, "native")
    assert (moved.equal, moved.scale, moved.offset) == (False, 2.0, -0.5)
    assert _compare(jobs, None, code(scale=2), "other").scale == 0.5
    assert _compare(jobs, code(offset=1), code(), "other").offset == 1.0


def test_check_takes_native_on_either_side(runner, tmp_path):
    (tmp_path / "reward.py").write_text(code())
    result = rewardsmith.check(runner(), "native", against="reward.py")
    assert result.ok and result.against.equal and "reward_forward" in result.native_terms
    with pytest.raises(InputError, match="--review a reward file"):
        rewardsmith.check(runner(), "native", review="manual")
