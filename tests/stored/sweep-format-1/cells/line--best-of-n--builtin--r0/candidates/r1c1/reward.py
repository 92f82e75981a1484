import numpy as np

GOAL_1_GAIN = 1.0
SCORE_GAIN = 2.0
SUCCESS = 2.0
SPAN = 20  # steps over which a running term adds up to its weight


def goal_1(s):
    """About 0 at the worst that was seen before training, and 1 at the best."""
    return (np.minimum(s.x - 1.0, 0.0) + 1.24) / 0.649


def score(s):
    """About 0 at the worst that was seen before training, and 1 at the best."""
    return ((np.minimum(s.x, 1.0)) + 0.24) / 0.649


def reward(s, prev, mem):
    return {
        "goal_1_gain": GOAL_1_GAIN * (goal_1(s) - goal_1(prev)),
        "score_gain": SCORE_GAIN * (score(s) - score(prev)),
        "success": SUCCESS * s.success * np.where(s.terminated, 1.0, 1.0 / SPAN),
    }
