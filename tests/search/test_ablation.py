from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rewardsmith
from rewardsmith.data.metrics import Result
from rewardsmith.envs.task_env import Transition
from rewardsmith.errors import InputError
from rewardsmith.reward.program import State
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.reward_manager import RewardManager, UnpaidStep
from rewardsmith.search.train import compare

BUILT = """
def reward(s, prev):
    terms = {}
    for name, weight in (("right/left", 1.0), ("nothing", 0.0)):
        terms[name] = weight * (s.x - prev.x)
    terms["pull"] = 0.3 * (prev.x - s.x)
    return terms
"""
QUICK = {"steps": 1536, "cuts": [], "critic": {"explore_steps": 0}}


def results(*rates, episodes=100):
    return [Result(success=rate, score=None, episodes=episodes) for rate in rates]


def test_the_term_that_carries_the_task_is_found_and_every_step_is_counted(line):
    Path("reward.py").write_text(BUILT)
    result = rewardsmith.train(line, "reward.py", seeds=3, ablate=True, out="run", **QUICK)
    carrying, nothing, _ = result.ablation
    assert (carrying.term, carrying.verdict) == ("right/left", "helps") and carrying.score.change < -1
    assert (nothing.verdict, nothing.score.per_seed) == ("unclear", [0, 0, 0])
    assert result.env_steps == 4 * 3 * 1536
    again = rewardsmith.train(line, "reward.py", seeds=3, ablate=True, out="run", **QUICK)
    assert (again.ablation, again.env_steps) == (result.ablation, result.env_steps)


@pytest.mark.parametrize(
    ("reward", "settings", "said"),
    [("native", {}, "no terms"), ("one.py", {}, "one term"), ("one.py", {"method": "heron"}, "`hierarchy`")],
)
def test_what_cannot_be_ablated_is_refused_before_training(line, reward, settings, said):
    Path("one.py").write_text("def reward(s):\n    return s.x")
    with pytest.raises(InputError, match=said):
        rewardsmith.train(line, reward, ablate=True, out="run", **QUICK, **settings)
    assert not list(Path().glob("run/**/stage-*"))


def test_a_term_is_dropped_before_the_sum_is_clipped():
    source = 'def reward(s):\n    return {"large": 9.0, "small": 0.5}'
    state = State({"step": np.ones(2)})
    moved = Transition(state, state, np.zeros(2, bool), None, np.zeros(2))
    manager = RewardManager(RewardSpec(source, "clip", without="large"), ["step"], SimpleNamespace(envs=2, rollout=8))
    assert manager.pay([UnpaidStep(moved, moved.done, {})], range(2)).tolist() == [[0.5, 0.5]]


def test_the_interval_is_paired():
    found = compare("a", results(0.9, 0.6, 0.4, episodes=10_000), results(0.7, 0.35, 0.25, episodes=10_000))
    # The changes have mean -0.2 and sd 0.05, and t(2) is 4.303.
    assert found.success.interval == pytest.approx([-0.3242, -0.0758], abs=1e-4) and found.verdict == "helps"


@pytest.mark.parametrize(
    ("whole", "without"),
    [
        (results(1), results(0)),
        (results(1, 1), results(0, 0)),
        (results(1, 1, 1), results(0, 1, 0)),
        (results(0.5, 0.5, 0.5, episodes=16), results(0.4375, 0.4375, 0.4375, episodes=16)),
    ],
)
def test_no_difference_is_claimed_that_the_seeds_do_not_support(whole, without):
    assert compare("a", whole, without).verdict == "unclear"


def test_without_success_a_term_that_keeps_the_limit_helps_whatever_it_costs_in_score():
    whole = [Result(100, score=1.0 + seed / 100, fail_rate=0.0) for seed in range(3)]
    without = [Result(100, score=2.0, fail_rate=0.95 + seed / 100) for seed in range(3)]
    assert compare("safety", whole, without).verdict == "helps"
