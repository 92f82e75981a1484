import numpy as np


def reward(s):
    return {
        "throughput": 3.0 * s.flow,
        "product": 0.2 * s.product,
        "temperature_risk": -0.015 * np.maximum(s.temperature - 60.0, 0.0),
        "utilities": -0.08 * np.abs(s.action[:, 1]),
        "relief": -10.0 * s.relief,
    }
