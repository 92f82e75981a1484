import numpy as np

WORKING = 75.0


def reward(s, prev):
    warmed = np.clip(np.minimum(s.temperature, WORKING) - prev.temperature, 0.0, 10.0)
    return {
        "warm_up": 0.3 * warmed,
        "sales": 3.0 * s.sold,
        "feed": -1.0 * s.flow,
        "relief": -10.0 * s.relief,
    }
