import numpy as np

TIP_PENALTY = -20.0
GOAL_REWARD = 5.0


def reward(s, prev):
    tipped = (np.abs(s.pitch) > 0.8).astype(np.float64)
    return {
        "forward": s.x - prev.x,
        "goal": GOAL_REWARD * s.success,
        "tip": -TIP_PENALTY * tipped,
    }
