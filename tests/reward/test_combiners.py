import typing
from pathlib import Path

import numpy as np
import pytest

import rewardsmith
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.reward.combiners import COMBINERS, Counts, Hierarchy, Sign
from rewardsmith.reward.program import total
from rewardsmith.task.settings import Parts
from rewardsmith.task.taskfile import parse_task


def test_a_task_file_can_name_exactly_the_combiners():
    assert set(typing.get_args(typing.get_type_hints(Parts)["combiner"])) == set(COMBINERS)


@pytest.mark.parametrize("name", [name for name, combiner in COMBINERS.items() if combiner.stateful])
def test_a_task_file_cannot_screen_with_a_stateful_combiner(name):
    with pytest.raises(InputError, match="no screen can re-score"):
        parse_task({"goal": "Go.", "env": "any", "parts": {"combiner": name}}, Path(), "The task")


def test_each_combiner_describes_itself_to_a_model():
    assert len({combiner.description for combiner in COMBINERS.values()}) == len(COMBINERS)


def test_the_model_that_designs_is_told_how_the_terms_are_combined(line):
    told = rewardsmith.prompt(line, parts={"combiner": "clip"}, critic={"explore_steps": 0})
    assert "The reward is their sum, clipped to [-1, 1]." in told


def test_the_sign_rule_ignores_sizes():
    terms = {"dense": np.array([1e-9, -50.0, 0.0]), "sparse": np.array([0.0, 3.0, -0.1])}
    assert total(Sign.transform(terms)) == pytest.approx([0.1, 0.9, -1.0])


def test_clipping_leaves_a_small_sum_alone():
    terms = {"a": np.array([0.25, 3.0, -4.0]), "b": np.array([0.25, -1.0, 0.0])}
    assert total(COMBINERS["clip"].transform(terms)) == pytest.approx([0.5, 1.0, -1.0])


def test_counts_pay_one_over_the_root_of_the_visits_with_finer_bins_for_the_last_subtask():
    counts, terms = Counts(), {"first": np.array([0.0, 0.04, 0.0]), "last": np.array([0.0, 0.0, 0.04])}
    counts.pay(terms, np.zeros(3))
    assert counts.pay(terms, np.array([0, 0, 1])) == pytest.approx([0.05, 0.05, 1 + 0.1 / 2**0.5])


def test_counts_tell_apart_progress_that_is_not_within_zero_and_one():
    rewards = Counts().pay({"nearer": np.array([-9.0, -9.0, -3.0])}, np.zeros(3))
    assert rewards == pytest.approx([0.1 / 2**0.5, 0.1 / 2**0.5, 0.1])


def test_a_hierarchy_goes_by_rank_and_not_by_size():
    rng, hierarchy = np.random.default_rng(0), Hierarchy()
    for _ in range(100):
        hierarchy.pay({"small": 1e-3 * rng.normal(size=64), "large": 1e3 * rng.normal(size=64)}, np.zeros(64))
    better, worse = hierarchy.pay({"small": np.array([1e-3, -1e-3]), "large": np.array([-1e3, 1e3])}, np.zeros(2))
    assert better > worse and hierarchy.state["weights"][1] > 0


@pytest.mark.parametrize("name", ["counts", "hierarchy"])
def test_a_saved_combiner_goes_on_as_if_it_had_never_stopped(name, tmp_path):
    steps = [{"a": a, "b": b} for a, b in np.random.default_rng(0).normal(size=(40, 2, 32))]
    whole, again = COMBINERS[name](), COMBINERS[name]()
    for terms in steps[:20]:
        whole.pay(terms, np.zeros(32))
    whole.save(tmp_path / "state.npz")
    again.load(tmp_path / "state.npz")
    for terms in steps[20:]:
        np.testing.assert_array_equal(again.pay(terms, np.zeros(32)), whole.pay(terms, np.zeros(32)))
    with pytest.raises(RewardFault, match="terms changed"):
        again.pay({"a": np.zeros(32)}, np.zeros(32))
