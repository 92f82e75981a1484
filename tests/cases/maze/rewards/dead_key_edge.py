import numpy as np


def reward(s, prev):
    return {
        "route": 0.2 * (prev.moves_left - s.moves_left),
        "pickup": 2.0 * np.maximum(prev.has_key - s.has_key, 0),
        "exit": 5.0 * s.success,
        "lava": -1.0 * s.in_lava,
    }
