import numpy as np

FUEL = np.array([0.0, 0.45, 0.3, 0.15, 0.15])


def reward(s, prev):
    return {
        "progress": 0.08 * (prev.distance - s.distance),
        "fuel": -FUEL[s.action],
        "comfort": -0.5 * s.yaw_rate**2,
        "moored": 5.0 * s.moored,
        "aground": -5.0 * s.aground,
    }
