"""Who leads after a person's choices."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardsmith.stats.preferences import Choice, Preferences

IDS = "abcde"


def after(text, leader="a"):
    """`ba` is b over a. The measures put them in alphabetical order."""
    return Preferences([Choice(*pair, "a") for pair in text.split()], leader)


@pytest.mark.parametrize(
    ("choices", "order"),
    [
        ("", "abcde"),
        ("ba", "bacde"),
        ("ed", "abced"),
        ("ba cb", "cbade"),
        ("ba cb ac", "acbde"),
        ("ba ca", "bcade"),
        ("ed da", "ebcda"),
        ("ab ab ba", "bacde"),
        ("ba ab", "abcde"),
        ("ba cb ab", "cabde"),
    ],
)
def test_the_lead_passes_only_to_one_that_beats_the_leader(choices, order):
    assert "".join(after(choices).ordered(IDS)) == order


def test_a_favourite_outlasts_a_better_figure_but_a_choice_among_losers_does_not():
    assert [after(choices, leader="e").favourite for choices in ("ab", "ba", "cd", "de")] == ["a", "b", None, "d"]


@given(st.lists(st.permutations(IDS).map(lambda ids: ids[0] + ids[1]), min_size=1, max_size=12))
def test_any_choices_keep_the_rule_and_the_latest_always_counts(pairs):
    before, now = (after(" ".join(each)) for each in (pairs[:-1], pairs))
    old, new = before.ordered(IDS)[0], now.ordered(IDS)[0]
    assert new == old or new in now.above(old)
    assert now.counts(*pairs[-1]) and not now.above(new)
    order = now.ordered(IDS)
    assert all(order.index(better) < order.index(id) for id in IDS for better in now.above(id))
