import numpy as np


def reward(s, prev):
    return {
        "sales": 2.0 * s.sold,
        "conversion": 20.0 * np.maximum(s.product - prev.product, 0.0),
        "overheat": -0.02 * np.maximum(s.temperature - 90.0, 0.0),
        "relief": -10.0 * s.relief,
    }
