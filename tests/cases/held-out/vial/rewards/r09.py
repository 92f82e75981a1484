import numpy as np


def reward(s, prev):
    return {
        "reach": 2.0 * (prev.reach - s.reach),
        "carry": 3.0 * (prev.carry - s.carry),
        "placed": 2.0 * s.placed,
        "effort": -0.25 * np.sum(np.abs(s.action), axis=-1),
        "accident": -10.0 * (s.broken | s.tripped),
    }
