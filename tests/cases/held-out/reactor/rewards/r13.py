import numpy as np

BEST_PROFIT = 0.8


def reward(s, prev):
    return {
        "shortfall": s.profit - BEST_PROFIT,
        "valve_wear": -0.02 * np.sum((s.action - prev.action) ** 2, axis=-1),
        "hot": -0.03 * np.maximum(s.temperature - 92.0, 0.0),
        "relief": -100.0 * s.relief,
    }
