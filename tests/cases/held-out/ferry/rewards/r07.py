import numpy as np


def reward(s):
    nearness = 1.0 - np.tanh(s.distance / 35.0)
    gentle = np.exp(-s.distance / 6.0) * np.exp(-s.speed)
    return {
        "nearness": 0.2 * nearness,
        "gentle_arrival": 0.1 * gentle,
        "way_on": 0.05 * s.surge * np.cos(s.bearing),
        "docked": 45.0 * s.moored,
        "collision": -2.0 * s.aground,
    }
