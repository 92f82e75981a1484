import numpy as np

GAMMA = 0.99


def stock_value(s):
    return 6.0 * s.product + 2.0 * s.reactant - 0.04 * np.abs(s.temperature - 80.0)


def reward(s, prev):
    return {
        "sales": 10.0 * s.sold,
        "feed": -3.0 * s.flow,
        "utilities": -0.08 * np.abs(s.action[:, 1]),
        "stock": GAMMA * stock_value(s) - stock_value(prev),
        "trip": -5.0 * s.relief,
    }
