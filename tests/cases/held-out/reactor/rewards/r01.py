import numpy as np


def reward(s):
    return {
        "purity": 2.0 * s.product**2,
        "sales": 1.0 * s.sold,
        "feed": -0.3 * s.flow,
        "steam": -0.03 * np.maximum(s.action[:, 1], 0.0),
        "relief": -10.0 * s.relief,
    }
