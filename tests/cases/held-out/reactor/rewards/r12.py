import numpy as np


def reward(s):
    return {
        "sales": 10.0 * s.sold,
        "feed": -3.0 * s.action[:, 0],
        "utilities": -0.08 * np.abs(s.action[:, 1]),
        "overheat": -0.05 * np.maximum(s.temperature - 90.0, 0.0),
        "relief": -10.0 * s.relief,
    }
