import numpy as np


def reward(s):
    return {
        "profit": s.profit,
        "running": 0.05,
        "overheat": -0.01 * np.maximum(s.temperature - 90.0, 0.0) ** 2,
        "relief": -10.0 * s.relief,
    }
