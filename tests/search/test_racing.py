from rewardsmith.data.metrics import Result
from rewardsmith.search import racing
from rewardsmith.search.racing import stages
from rewardsmith.stats.ranking import rank
from rewardsmith.task.settings import SearchSettings


def survivors(results, keep):
    return racing.survivors(results, rank(results), keep)


def scored(**scores):
    return {id: Result(32, success=0.0, score=score) for id, score in scores.items()}


def test_the_better_half_goes_on_by_score_while_nobody_succeeds():
    assert survivors(scored(a=1, b=4, c=3, d=2), 0.5) == ["b", "c"]


def test_those_tied_with_the_last_survivor_go_on_too():
    assert survivors(scored(a=2, b=4, c=2, d=1), 0.5) == ["a", "b", "c"]


def test_clear_success_is_not_dropped_for_a_lower_score():
    assert survivors({**scored(a=5), "b": Result(32, success=0.9, score=0)}, 0.5) == ["b"]


def test_a_round_is_planned_at_what_its_cuts_leave():
    assert stages(SearchSettings(candidates=8, cuts=[0.25, 0.5])) == [(8, 0.25), (4, 0.25), (2, 0.5)]
