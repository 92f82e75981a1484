import numpy as np


def reward(s):
    failed = s.broken | s.tripped
    too_low = np.maximum(0.03 - s.height, 0.0)
    return {
        "reach_cost": -1.0 * s.reach,
        "carry_cost": -0.6 * s.carry,
        "lift_cost": -1.5 * too_low,
        "empty_hand": -0.03 * (~s.held & ~s.placed),
        "time": -0.02,
        "done": 10.0 * s.placed,
        "failure": -25.0 * failed,
    }
