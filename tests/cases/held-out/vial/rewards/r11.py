import numpy as np


def reward(s, prev):
    return {
        "approach": 10.0 * (prev.reach - s.reach),
        "secure_grip": 0.2 * s.held * (1.0 - s.opening),
        "transport": 10.0 * (prev.carry - s.carry),
        "effort": -0.005 * np.sum(s.action[:, :3] ** 2, axis=-1),
        "placed": 8.0 * s.placed,
        "dropped": -3.0 * s.broken,
        "glass": -3.0 * s.tripped,
    }
