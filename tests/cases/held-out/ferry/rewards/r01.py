import numpy as np

PROGRESS = 0.2
MOOR_BONUS = 15.0
GROUNDING = 5.0


def reward(s, prev):
    # Slow down in time: the allowed speed falls with the distance left.
    allowed = 0.4 + 0.15 * s.distance
    return {
        "progress": PROGRESS * (prev.distance - s.distance),
        "overspeed": -0.1 * np.maximum(s.speed - allowed, 0.0),
        "alive": 0.02 * ~s.aground,
        "moored": MOOR_BONUS * s.moored,
        "aground": -GROUNDING * s.aground,
    }
