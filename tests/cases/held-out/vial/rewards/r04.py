import numpy as np


def reward(s):
    return {
        "reach": 0.5 * (1.0 - np.tanh(10.0 * s.reach)),
        "grasp": 0.25 * s.held,
        "lift": 0.25 * (s.held & (s.height > 0.03)),
        "transport": 1.0 * s.held * (1.0 - np.tanh(5.0 * s.carry)),
        "success": 25.0 * s.success,
        "failure": -5.0 * (s.broken | s.tripped),
    }
