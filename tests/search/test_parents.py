import random
from collections import Counter

from rewardsmith.runs.folder import Candidate
from rewardsmith.search.parents import CHOOSERS, ParentPool, populate
from rewardsmith.task.settings import Parts


def islands(number, **members):
    order = [Candidate(id, round, island=island) for id, (round, island, _) in members.items()]
    found = populate(ParentPool(number, 1, Parts(), order, []), {id: entry[2] for id, entry in members.items()})
    return {island: sorted(c.id for c in own) for island, own in found.items()}


def test_a_child_must_reach_its_islands_mean():
    found = islands(3, a=(1, 0, 0.8), b=(1, 0, 0.4), above=(2, 0, 0.7), below=(2, 0, 0.5))
    assert found == {0: ["a", "above", "b"]}


def test_the_weakest_island_is_reseeded_from_the_strongest():
    members = {"a": (1, 0, 0.9), "b": (1, 1, 0.1), "c": (1, 2, 0.5)}
    assert islands(2, **members) == {0: ["a"], 1: ["b"], 2: ["c"]}
    assert islands(3, **members) == {0: ["a"], 1: ["a"], 2: ["c"]}


def test_fitter_parents_are_drawn_more_often_and_moves_at_even_odds():
    order = [Candidate(id, 1, island=0) for id in "abc"]
    choices = CHOOSERS["islands"](ParentPool(2, 2000, Parts(), order, []), random.Random(0))
    drawn, moves = Counter(c.parents[0].id for c in choices), Counter(c.move for c in choices)
    assert drawn["a"] > 2 * drawn["b"] > 4 * drawn["c"] > 0 and 900 < moves["cross"] < 1100
