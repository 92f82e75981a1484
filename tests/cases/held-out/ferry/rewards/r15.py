import numpy as np


def reward(s, prev):
    braking = s.in_harbour * np.maximum(prev.speed - s.speed, 0.0)
    return {
        "progress": 0.1 * (prev.distance - s.distance),
        "take_way_off": 4.0 * braking,
        "centre_line": -0.002 * np.abs(s.y),
        "moored": 5.0 * s.moored,
        "aground": -4.0 * s.aground,
    }
