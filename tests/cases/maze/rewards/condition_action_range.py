import numpy as np


def reward(s, prev):
    moving = s.action < 5  # assumes that 5 is "wait"
    return {
        "route": 0.2 * (prev.moves_left - s.moves_left),
        "pace": np.where(moving, -0.01, -0.05),
        "exit": 5.0 * s.success,
        "lava": -1.0 * s.in_lava,
    }
