import numpy as np

APPROACH = 0.2
EFFORT = 0.5
ARRIVE = 0.1


def reward(s, prev):
    return {
        "approach": APPROACH * (prev.distance - s.distance),
        "effort": -EFFORT * np.sum(s.action**2, axis=-1),
        "arrive": ARRIVE * s.success,
    }
