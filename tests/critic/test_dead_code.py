"""Comparisons that never change and terms that are always 0: found where they cannot, and else left open."""

from functools import cache
from pathlib import Path

import pytest

from rewardsmith.critic.dead_code import constant_conditions, dead_terms
from rewardsmith.critic.dry_run import DryRun
from rewardsmith.errors import Finding
from rewardsmith.reward.spec import RewardSpec

HELPERS = """
MEMORY = {"count": 0.0, "best": 0.0}
def below(value, limit):
    return value < limit
def tolerance(x, bounds, margin):
    inside = (bounds[0] <= x) & (x <= bounds[1])
    return np.where(inside, 1.0, np.exp(-x / margin)) if margin > 0 else 1.0 * inside
"""


@pytest.fixture(scope="module")
def verdicts(probed):
    @cache
    def jobs(solvable):
        fields = {name: f"s.obs[:, {at}]" for at, name in enumerate(["x", "speed", "charge", "sway"])}
        fields["distance_left"] = "8 - s.x"
        task = {
            "goal": "Drive to the end.",
            "env": f"{Path(__file__).with_name('cart.py')}:Cart",
            "horizon": 20,
            "env_kwargs": {} if solvable else {"gate": 3.0},
            "fields": {**fields, "bumped": {"from": "info['bumped']"}, "laps": {"from": "info['laps']"}},
            "measure": {"success": "s.x > 8", "score": "s.x", "score_by": "last"},
            "train": {"eval_episodes": 26},
            "critic": {"explore_steps": 1500},
        }
        return probed(task)

    def of(check, expression, solvable=True, first="pass"):
        source = f"{HELPERS}def reward(s, prev, mem):\n    {first}\n    return {{'it': 1.0 * ({expression})}}"
        client = jobs(solvable)
        found = check(DryRun(client.env, RewardSpec(source), client.bank.values()))
        return ["found" if isinstance(each, Finding) else "open" for each in found]

    return of


@pytest.mark.parametrize(
    "expression",
    [
        "s.obs[:, 1] > -1",
        "s.speed > 1.05",
        "s.speed >= 0",
        "5 > np.abs(s.speed)",
        "s.speed - prev.speed < 5",
        "s.speed < 100",
        "np.linalg.norm(s.action, axis=-1) < 1.5",
        "np.abs(s.sway) < 0",
        "np.hypot(s.x - 5, s.sway - 0.7) >= 0",
        "s.charge > 1.2",
        "s.step == 0",
        "s.step > 1000",
        "s.bumped > 1",
        "np.abs(s.sway) > 25",
        "s.sway > s.x + 90",
        "s.sway == 0.0123",
        "np.greater(s.speed, 2)",
        "np.less_equal(s.charge, -0.5)",
        "np.isclose(s.speed, 3, atol=0.1)",
        "np.isclose(s.sway, 0.0123)",
        "below(s.x, 3) & below(s.speed, 3)",
        "np.array([0.5 < v < 2 for v in s.speed])",
    ],
)
def test_a_comparison_that_cannot_change_is_found(verdicts, expression):
    assert verdicts(constant_conditions, expression) == ["found"]


@pytest.mark.parametrize(
    "expression",
    [
        "np.abs(s.sway) > 0.6",
        "s.charge < 0.2",
        "np.hypot(s.x - 5, s.sway - 0.7) - 0.01 < 0",
        "s.laps >= 3",
        "s.laps == 2",
        "np.abs(s.sway) > 100",
        "np.hypot(s.x - 5, s.sway - 0.7) < 0.01",
    ],
)
def test_a_threshold_that_other_play_may_cross_is_left_open(verdicts, expression):
    assert verdicts(constant_conditions, expression) == verdicts(dead_terms, expression) == ["open"]


@pytest.mark.parametrize(
    "expression",
    [
        "s.x > 3",
        "s.charge > 1e-6",
        "np.where(s.charge > 0, 1 / s.charge, 0)",
        "np.abs(s.sway) < 1e6",
        "tolerance(np.abs(s.sway), (0, 0.05), 0.1)",
        "s.x if len(s.x) > 0 and s.obs.shape[1] == 4 and s.dt.max() < 9 else 0",
        "np.clip(s.speed, -5, 5)",
    ],
)
def test_a_safeguard_or_a_test_of_no_state_is_not_mentioned(verdicts, expression):
    assert verdicts(constant_conditions, expression) == []


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        ("s.x > 3.5", "open"),
        ("s.x > 50", "open"),
        ("np.abs(s.sway) > 25", "open"),
        ("s.distance_left < 0", "open"),
        ("s.charge > 1.2", "found"),
        ("s.action[:, 0] > 1", "found"),
    ],
)
def test_without_a_success_only_declared_bounds_decide(verdicts, expression, verdict):
    for check in (constant_conditions, dead_terms):
        assert verdicts(check, expression, solvable=False) == [verdict]


def test_a_count_in_memory_may_yet_grow(verdicts):
    counting = "mem.count = (mem.count + 1) * (np.abs(s.sway - 0.03) < 0.001)"
    for check in (constant_conditions, dead_terms):
        assert verdicts(check, "mem.count > 15", first=counting) == ["open"]


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        ("np.maximum(s.speed - 1, 0)", ["found"]),
        ("np.maximum(0, np.abs(s.action) - 1).sum(axis=-1)", ["found"]),
        ("(np.abs(s.sway) - 25).clip(0, 1)", ["found"]),
        ("np.maximum(prev.laps - s.laps, 0)", ["found"]),
        ("(s.x > 5) & (s.x < 2)", ["found"]),
        ("np.maximum(mem.best - np.abs(s.sway), 0)", ["found"]),
        ("s.bumped", ["open"]),
        ("(np.abs(s.x - 5) < 0.05) & (np.abs(s.speed - 0.5) < 0.02) & (np.abs(s.sway - 0.02) < 0.004)", ["open"]),
        ("below(np.abs(s.obs[:, 0] - 5), 0.02) & below(np.abs(s.obs[:, 1] - 0.5), 0.01)", ["open"]),
        ("(s.x > 5) & (s.charge < 0.85) & (s.speed > 2)", ["found"]),
        ("s.terminated & ~s.success", ["open"]),
        ("np.maximum(np.abs(s.sway) - 0.6, 0)", ["open"]),
        ("np.maximum(0.01 - np.hypot(s.x - 5, s.sway - 0.7), 0)", ["open"]),
        ("np.array([0, 0])[s.laps]", ["open"]),
        ("np.abs(s.sway) > 1e4", []),
        ("~np.isfinite(s.sway)", []),
    ],
)
def test_a_term_that_was_always_zero_is_dead_only_if_it_must_be(verdicts, expression, verdict):
    assert verdicts(dead_terms, expression) == verdict
