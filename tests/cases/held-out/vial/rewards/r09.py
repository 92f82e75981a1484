import numpy as np


def reward(s, prev):
    return {
        "reach": 2.0 * (prev.reach - s.reach),
        "carry": 3.0 * (prev.carry - s.carry),
        "placed": 2.0 * s.placed,
        "effort": -0.3 * np.sum(s.action**2, axis=-1),
        "accident": -25.0 * (s.broken | s.tripped),
    }
