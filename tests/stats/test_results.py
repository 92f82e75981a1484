import math
from itertools import permutations

import pytest

from rewardsmith.data.episodes import Outcome, summarise
from rewardsmith.data.metrics import Result, pool
from rewardsmith.stats.intervals import score_interval, success_interval, t_interval, wilson_interval
from rewardsmith.stats.ranking import rank, rate_lead, score_lead, shows_signal


def outcomes(*scores):
    return [Outcome(4, score > 2, False, score == 1, score, 1.0, False) for score in scores]


def test_unknown_scores_rank_last_in_any_order():
    results = {
        "low": Result(9, score=-5),
        "high": Result(9, score=-1),
        "nan": Result(9, score=math.nan),
        "crash": Result(0),
    }
    for order in permutations(results):
        assert rank({name: results[name] for name in order})[:2] == ["high", "low"]


def test_success_within_noise_ties_and_score_decides():
    results = {
        "lucky": Result(50, 0.84, score=1),
        "better": Result(50, 0.80, score=2),
        "failing": Result(50, 0.40, score=9),
        "unknown": Result(50, None, score=99),
    }
    assert rank(results) == ["better", "lucky", "failing", "unknown"]


def test_exact_ties_keep_their_order():
    assert rank(dict.fromkeys("bca", Result(9, 1.0))) == ["b", "c", "a"]


def test_leads_are_in_standard_errors():
    # 0.2 / sqrt(0.5 * 0.5 * 2 / 50), and 10 / sqrt(9**2 / 9 + 12**2 / 9).
    assert rate_lead(Result(50, 0.6), Result(50, 0.4)) == pytest.approx(2)
    assert score_lead(Result(10, score=10, score_sd=9), Result(10, score=0, score_sd=12)) == pytest.approx(2)


def test_a_score_is_a_signal_only_above_random_and_idle_play():
    random, idle, better = (Result(20, 0.0, score=score, score_sd=1) for score in (0, 5, 9))
    assert shows_signal(better, random, idle) and shows_signal(Result(20, 0.5, score=0), random, idle)
    assert not shows_signal(idle, random, idle)


def test_pooling_equals_summarising_all_episodes():
    pooled = pool([summarise(outcomes(1, 2)), summarise(outcomes(3, 6))])
    assert pooled.endings == {"failed": 0.25, "succeeded": 0.5, "timed out": 0.25}
    assert (pooled.episodes, pooled.success, pooled.score) == (4, 0.5, 3)
    assert pooled.score_sd == pytest.approx(math.sqrt(14 / 4))


def test_one_nan_makes_the_mean_unknown_not_zero():
    result = summarise(outcomes(3, math.nan))
    assert (result.score, result.score_sd, result.success) == (None, None, 0.5)


def test_intervals_match_the_tables():
    # t = 4.3027 for two degrees of freedom.
    assert t_interval([1, 2, 3]) == pytest.approx([2 - 4.3027 / math.sqrt(3), 2 + 4.3027 / math.sqrt(3)], abs=1e-4)
    assert wilson_interval(0.5, 100) == pytest.approx([0.4038, 0.5962], abs=1e-4)
    assert wilson_interval(0.0, 10) == pytest.approx([0, 0.2775], abs=1e-4)


def test_a_success_interval_allows_for_seeds_that_were_not_seen():
    # A reward that works on the share 0.3684 of seeds gives three successes one time in 20.
    assert success_interval([1.0, 1.0, 1.0], 150) == pytest.approx([0.3684, 1], abs=1e-4)
    assert success_interval([0.0, 0.0, 0.0], 150) == pytest.approx([0, 0.6316], abs=1e-4)
    # 3 p^2 - 2 p^3 = 0.05 at the lower end, and p^3 = 0.95 at the upper.
    assert success_interval([0.0, 1.0, 1.0], 150) == pytest.approx([0.1354, 0.9830], abs=1e-4)
    assert success_interval([1.0] * 30, 1500) == pytest.approx([0.025 ** (1 / 30), 1], abs=1e-4)
    assert success_interval([0.9], 50) is None


def test_a_score_interval_allows_for_seeds_that_learn_nothing():
    assert score_interval([110, 110, 110], floor=10) == pytest.approx([46.84, 110], abs=0.01)
    assert score_interval([1, 2, 3], floor=5) == score_interval([1, 2, 3]) == t_interval([1, 2, 3])
