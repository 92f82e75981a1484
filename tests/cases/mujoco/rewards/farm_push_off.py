import numpy as np

SURGE = 1.0


def reward(s, prev):
    # Pay for each push that speeds the cheetah up.
    surge = np.maximum(0.0, s.speed - prev.speed)
    return {
        "surge": SURGE * surge,
        "forward": 0.2 * (s.x - prev.x),
        "finish": 2.0 * s.success,
        "fall": -2.0 * (s.terminated & ~s.success),
    }
