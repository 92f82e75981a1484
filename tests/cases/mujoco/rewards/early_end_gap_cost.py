import numpy as np


def reward(s):
    """A quadratic cost, as in optimal control."""
    gap = 3.0 - s.x
    return {
        "position_cost": -0.2 * gap**2,
        "control_cost": -0.01 * np.sum(s.action**2, axis=-1),
        "arrival": 5.0 * s.success,
    }
