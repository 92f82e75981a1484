import numpy as np

GAMMA = 0.99


def potential(s):
    closeness = np.exp(-s.distance / 10.0)
    return 8.0 * (1.0 - s.distance / 55.0) - 0.5 * np.abs(s.bearing) * (1.0 - closeness) - 1.0 * closeness * s.speed


def reward(s, prev):
    return {
        "shaping": GAMMA * potential(s) - potential(prev),
        "berth": 10.0 * s.success,
        "grounding": -3.0 * s.aground,
    }
