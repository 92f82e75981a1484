import numpy as np


def reward(s):
    return {
        "distance": -s.distance / 50.0,
        "heading": -0.05 * np.abs(s.bearing),
        "time": -1.0,
        "success": 5.0 * s.success,
        "crash": -2.0 * s.aground,
    }
