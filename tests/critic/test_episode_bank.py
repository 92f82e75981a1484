import numpy as np
import pytest
from scipy.stats import kendalltau

from rewardsmith.critic.episode_bank import MOST_STEPS, Loop, bounded, find_loops, spliced
from rewardsmith.critic.returns import kendall_tau_b
from rewardsmith.data.episodes import Episode, Outcome


def walk(cells, source="random", success=False):
    steps = np.arange(len(cells))
    rows = {
        "cell": np.array(cells),
        "step": steps,
        "action": np.sign(np.diff(cells, prepend=0)),
        "terminated": steps < 0,
    }
    return Episode(source, 0, Outcome(len(cells) - 1, success, success, False, None, 0.0, False), rows, steps[1:] * 0.0)


def test_a_loop_is_found_once_and_played_on_to_the_time_limit():
    episode = walk([0, 1, 2, 1, 2, 3, 3])
    assert find_loops(episode) == [Loop(1, 3), Loop(5, 6)]
    looped = spliced(episode, Loop(1, 3), horizon=7)
    assert looped.rows["cell"].tolist() == [0, 1, 2, 1, 2, 1, 2, 1] and looped.rows["step"].tolist() == list(range(8))


def test_a_full_bank_still_holds_its_rare_kinds():
    rare = walk(range(1001), "policy r9c9", success=True)
    kept = bounded([*(walk(range(1001)) for _ in range(200)), rare])
    assert sum(map(len, kept)) <= MOST_STEPS and kept[-1] is rare


def test_tau_b_is_scipys_with_ties():
    x, y = np.random.default_rng(0).integers(4, size=(2, 50))
    assert kendall_tau_b(x, x + y) == pytest.approx(kendalltau(x, x + y).statistic)
    assert kendall_tau_b(x, 0 * y) is None
