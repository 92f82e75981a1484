from rewardsmith.data.metrics import Result
from rewardsmith.stats.ranking import rank_by_rules
from rewardsmith.task.settings import Rule

CHANCE = (Result(100, success=0.0, score=0.0, score_sd=0.1),) * 2


def order(rule, **policies):
    results = {id: Result(32, success=p[0], score=p[1], score_sd=0.1) for id, p in policies.items()}
    return rank_by_rules(results, [rule], {id: [p[2]] for id, p in policies.items()}, CHANCE)


def test_a_requirement_puts_the_gentle_policy_first_but_not_one_that_does_nothing():
    policies = {"fast": (1.0, 9, 2.0), "gentle": (0.7, 5, 0.9), "idle": (0.0, 0, 0.0), "feeble": (0.2, 1, 0.1)}
    assert order(Rule("s.speed", at_most=1.0), **policies) == ["gentle", "fast", "feeble", "idle"]


def test_while_nobody_meets_a_requirement_the_nearest_leads():
    assert order(Rule("s.speed", at_most=1.0), a=(1.0, 9, 3.0), b=(1.0, 5, 1.5), c=(1.0, 9, None)) == ["b", "a", "c"]


def test_a_measure_replaces_the_score_and_not_success():
    assert order(Rule("s.speed", better="lower"), a=(1.0, 9, 3.0), b=(1.0, 5, 2.0), c=(0.6, 9, 1.0)) == ["b", "a", "c"]
