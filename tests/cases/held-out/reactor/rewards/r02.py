import numpy as np


def reward(s):
    # What has left the reactant has been converted.
    conversion = 1.0 - s.reactant
    return {
        "converted_flow": 10.0 * s.flow * conversion,
        "feed": -3.0 * s.flow,
        "efficiency": 0.6 * conversion,
        "utilities": -0.08 * np.abs(s.action[:, 1]),
        "near_trip": -0.1 * np.maximum(s.temperature - 96.0, 0.0),
        "relief": -1.0 * s.relief,
    }
