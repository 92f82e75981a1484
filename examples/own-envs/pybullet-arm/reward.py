import numpy as np


def reward(s, prev):
    return {
        "approach": 10.0 * (prev.distance - s.distance),
        "near": 1.0 - np.tanh(s.distance / 0.1),
    }
