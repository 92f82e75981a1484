import numpy as np


def reward(s, prev):
    through_gap = s.in_harbour & ~prev.in_harbour
    return {
        "progress": 0.04 * (prev.distance - s.distance),
        "gate": 8.0 * through_gap,
        "centre_line": -0.002 * np.abs(s.y),
        "moored": 3.0 * s.moored,
        "aground": -4.0 * s.aground,
    }
