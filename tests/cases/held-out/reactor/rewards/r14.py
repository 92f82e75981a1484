import numpy as np

TARGET_OUTPUT = 0.25


def reward(s):
    return {
        "output_gap": -4.0 * np.abs(TARGET_OUTPUT - s.sold),
        "feed": -1.0 * s.flow,
        "utilities": -0.05 * np.abs(s.action[:, 1]),
        "relief": -10.0 * s.relief,
    }
