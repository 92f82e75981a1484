import numpy as np


def reward(s):
    # What has left the reactant has been converted.
    conversion = 1.0 - s.reactant
    return {
        "converted_flow": 10.0 * s.flow * conversion,
        "feed": -3.0 * s.flow,
        "efficiency": 0.8 * conversion,
        "utilities": -0.08 * np.abs(s.action[:, 1]),
        "relief": -3.0 * s.relief,
    }
