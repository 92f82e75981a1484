import numpy as np


def reward(s, prev):
    lift, lift_before = np.minimum(s.height, 0.04), np.minimum(prev.height, 0.04)
    return {
        "reach": 10.0 * (prev.reach - s.reach),
        "grasp": 1.0 * (s.held.astype(float) - prev.held),
        "lift": 20.0 * (lift - lift_before),
        "carry": 10.0 * (prev.carry - s.carry),
        "place": 10.0 * s.placed,
        "alive": 0.01,
        "accident": -1.0 * (s.broken | s.tripped),
    }
