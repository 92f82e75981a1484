import numpy as np


def reward(s, prev):
    closing = prev.distance - s.distance
    return {
        "closing": 0.5 * np.clip(closing, 0.0, 3.0),
        "time": -0.01,
        "moored": 3.0 * s.moored,
        "aground": -5.0 * s.aground,
    }
