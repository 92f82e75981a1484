import numpy as np

TARGET_SPEED = 2.5
TIME_COST = 0.1


def reward(s):
    # Only the top is clipped: running backwards always costs in full.
    pace = np.minimum(s.speed, TARGET_SPEED) / TARGET_SPEED
    tipped = s.terminated & ~s.success
    return {
        "pace": pace,
        "level": -0.3 * s.pitch**2,
        "time": -TIME_COST,
        "mark": 20.0 * s.success,
        "tipped": -20.0 * tipped,
    }
