import numpy as np


def reward(s, prev):
    return {
        "reach": 10.0 * (prev.reach - s.reach),
        "grasp": 1.0 * (s.held.astype(float) - prev.held),
        "carry": 20.0 * (s.carry - prev.carry),
        "effort": -0.002 * np.sum(s.action**2, axis=-1),
        "placed": 5.0 * s.placed,
        "failure": -2.0 * (s.broken | s.tripped),
    }
