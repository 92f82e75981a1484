import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom, mannwhitneyu, trim_mean

from rewardsmith.stats.aggregate import (
    Runs,
    interquartile_mean,
    iqm_estimate,
    normalised,
    pairs_won,
    probability_of_improvement,
)
from rewardsmith.stats.intervals import success_interval


def improvement(tasks):
    return probability_of_improvement([pairs_won(first, second) for first, second in tasks])


@pytest.fixture(scope="module")
def simulation():
    spec = importlib.util.spec_from_file_location("simulation", Path(__file__).parents[2] / "benchmarks/coverage.py")
    module = sys.modules["simulation"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_normalised_score_is_eurekas():
    assert normalised(0.9, native=0.6, sparse=0.2) == pytest.approx(1.75)
    assert normalised(0.9, native=0.2, sparse=0.6) == pytest.approx(0.75)
    assert normalised(-30, native=-10, sparse=-20) == -1


@pytest.mark.parametrize(("native", "sparse"), [(1.0, 1.0), (0.1 + 0.2, 0.3), (0, 0), (None, 0.2), (0.6, None)])
def test_it_is_unknown_without_a_gap_between_the_baselines(native, sparse):
    assert normalised(0.9, native, sparse) is None


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean([[1, 2, 3, 100], [-50, 4, 5, 6]]) == pytest.approx((2 + 3 + 4 + 5) / 4)
    for tasks in (1, 3, 10):
        values = np.random.default_rng(tasks).normal(size=(tasks, 3))
        assert interquartile_mean(values) == pytest.approx(trim_mean(values, 0.25, axis=None))


def test_a_task_with_more_runs_has_no_more_weight():
    assert interquartile_mean([[0, 0], [1] * 6]) == pytest.approx(0.5)


def test_the_bootstrap_is_stratified_and_seeded():
    # Tasks differ, but no run differs from its task's others.
    assert iqm_estimate([Runs([value] * 3) for value in (1, 5, 9, 20)]).interval == pytest.approx([7, 7], abs=1)
    tasks = [Runs(values, 0, 1) for values in np.random.default_rng(0).random((4, 3))]
    assert iqm_estimate(tasks) == iqm_estimate(tasks) != iqm_estimate(tasks, seed=1)


def test_one_run_gives_no_interval():
    assert iqm_estimate([Runs([0.5]), Runs([0.1, 0.2])]).interval is None
    assert iqm_estimate([Runs([0.5, 0.6], native=[1], sparse=[0])]).interval is None
    assert improvement([([1], [0, 2])]).interval is None


def test_baselines_that_may_tie_leave_the_normalised_mean_unbounded():
    estimate = iqm_estimate([Runs([0.5, 0.6, 0.7], 0, 1, native=[0, 0, 1], sparse=[0, 0, 0])])
    assert (estimate.value, estimate.interval) == (pytest.approx(1.8), None)


def test_improvement_counts_ties_as_half_and_tasks_alike():
    # 1 ties once and wins once, 2 ties once and wins twice, and 3 wins all three.
    first, second = [1, 2, 3], [0, 1, 2]
    assert improvement([(first, second)]).value == pytest.approx(7 / 9) == mannwhitneyu(first, second)[0] / 9
    assert improvement([(first, second), ([0] * 5, [9, 9])]).value == pytest.approx(7 / 18)
    low, high = improvement([(first, second)]).interval
    assert improvement([(second, first)]).interval == pytest.approx([1 - high, 1 - low])


def test_three_wins_on_one_task_prove_nothing_and_on_ten_they_do():
    clear = ([4, 5, 6], [1, 2, 3])
    assert improvement([clear]).interval[0] < 0.5
    assert improvement([clear] * 10).interval[0] == pytest.approx(0.025 ** (1 / 30), abs=1e-4)


def test_three_seeds_cover_every_rate_of_outright_failure():
    low, high = np.array([success_interval([1.0] * k + [0.0] * (3 - k), 300) for k in range(4)]).T
    truth = np.linspace(0, 1, 1001)[:, None]
    assert (binom.pmf(range(4), 3, truth) * ((low <= truth) & (truth <= high))).sum(axis=1).min() >= 0.95


@pytest.mark.parametrize(
    "name", ["Normal score (2, sd 1)", "That, failing 1 in 5", "Beta(8, 2)", "About 1, failing 1 in 5"]
)
def test_intervals_cover_the_truth(simulation, name):
    law = simulation.LAWS[name]
    assert simulation.headline(law, 500, episodes=20).share >= 0.93
    assert simulation.row_of_table(law, 500).share >= 0.93
    assert simulation.iqm(law, 3, 100).share >= 0.9
    assert simulation.normalised_iqm(law, 3, 60).share >= 0.9
    assert simulation.chance(law, 3, 100, worse=0.6).share >= 0.9


def test_the_plain_bootstrap_covers_less_and_ours_is_not_twice_as_wide(simulation):
    law = simulation.LAWS["Beta(2, 2)"]
    ours, plain = simulation.iqm(law, 10, 100), simulation.iqm(law, 10, 100, simulation.percentile)
    assert plain.share < 0.93 <= ours.share
    assert ours.width < 2 * plain.width
