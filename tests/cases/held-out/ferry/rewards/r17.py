import numpy as np


def reward(s, prev):
    return {
        "progress": 0.1 * (prev.distance - s.distance),
        "proximity": 0.6 * np.exp(-s.distance / 15.0),
        "turning": -0.2 * np.abs(s.yaw_rate),
        "moored": 10.0 * s.moored,
        "aground": -5.0 * s.aground,
    }
