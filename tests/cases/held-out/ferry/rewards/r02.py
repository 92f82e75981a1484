import numpy as np

BERTH_X = 26.0
BERTH_Y = 0.0


def range_to_berth(s):
    return np.hypot(BERTH_X - s.y, BERTH_Y - s.x)


def reward(s, prev):
    return {
        "progress": 0.4 * (range_to_berth(prev) - range_to_berth(s)),
        "turning": -0.05 * np.abs(s.yaw_rate),
        "moored": 10.0 * s.moored,
        "aground": -2.0 * s.aground,
    }
