import numpy as np


def reward(s, prev):
    sheltered = s.in_harbour & ~s.aground
    return {
        "approach": 0.1 * (prev.distance - s.distance),
        "harbour": 0.3 * sheltered,
        "harbour_speed_limit": -0.1 * sheltered * np.maximum(s.speed - 1.5, 0.0),
        "time": -0.02,
        "berth": 8.0 * s.success,
        "aground": -6.0 * s.aground,
    }
