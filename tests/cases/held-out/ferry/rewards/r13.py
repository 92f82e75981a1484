import numpy as np


def reward(s, prev):
    arrived = s.terminated & s.in_harbour
    return {
        "headway": 0.15 * (s.x - prev.x),
        "heading": -0.01 * np.abs(s.bearing),
        "time": -0.03,
        "arrival": 10.0 * arrived,
        "grounding": -1.0 * s.aground,
    }
