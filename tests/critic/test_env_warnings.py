from pathlib import Path

import pytest

from rewardsmith.critic.episode_bank import load_bank
from rewardsmith.data.episodes import Outcome
from rewardsmith.rl.reward_manager import CurveLog


def cart(factory="Truncating", measure=None, end_on=(), **env_kwargs):
    return {
        "goal": "Drive to the end.",
        "env": f"{Path(__file__).with_name('cart.py')}:{factory}",
        "horizon": 20,
        "env_kwargs": env_kwargs,
        "measure": {"success": "s.obs[:, 0] > 8", "score": "s.obs[:, 0]", **(measure or {})},
        "episode": {"end_on": list(end_on)},
        "train": {"eval_episodes": 39},
        "critic": {"explore_steps": 500},
    }


def about_crashes(jobs):
    return [warning for warning in jobs.env.warnings if "truncates on a crash" in warning]


@pytest.mark.parametrize("seeded", [True, False])
@pytest.mark.parametrize(("cause", "warned"), [("crash", True), ("data", False), ("arrival", False)])
def test_only_a_truncation_that_play_brings_on_short_of_the_goal_is_warned_of(probed, cause, seeded, warned):
    assert len(about_crashes(probed(cart(cause=cause, seeded=seeded)))) == warned


def test_a_crash_that_the_task_counts_as_failing_is_warned_of_until_that_ends_the_episode(probed):
    measure = {"fail": "np.abs(s.obs[:, 3]) > 0.04"}
    assert '`episode.end_on = ["fail"]`' in about_crashes(probed(cart(cause="crash", measure=measure)))[0]
    assert about_crashes(probed(cart(cause="crash", measure=measure, end_on=["fail"]))) == []


def test_a_crash_that_passes_for_lasting_success_is_pointed_out(probed):
    measure = {"success": "s.obs[:, 2] > 0", "success_when": "always"}
    assert "count as successes" in about_crashes(probed(cart(cause="crash", measure=measure)))[0]


def test_a_stored_episode_that_was_cut_short_has_not_timed_out(probed):
    episodes = load_bank(probed(cart(cause="data")).bank.values(), ())[0]
    assert {(len(e) < 20, e.outcome.ending) for e in episodes} == {(True, "truncated"), (False, "timed out")}


def test_an_episode_that_was_cut_short_stays_so_when_training_resumes():
    log = CurveLog(episodes=[(Outcome(3, None, None, None, None, 0.0, False, horizon=9), 1.0)])
    assert CurveLog.from_json(log.to_json()).episodes[0][0].ending == "truncated"


def test_chance_that_touches_only_the_result_of_acting_is_no_sameness(probed):
    assert probed(cart("Slippery")).env.warnings == []
