import numpy as np


def reward(s, prev):
    rise = np.maximum(s.height - prev.height, 0.0)
    return {
        "approach": 10.0 * (prev.reach - s.reach),
        "lift": 30.0 * rise * s.held,
        "transport": 8.0 * (prev.carry - s.carry),
        "effort": -0.003 * np.sum(s.action**2, axis=-1),
        "placed": 8.0 * s.placed,
        "broken": -3.0 * s.broken,
        "tripped": -3.0 * s.tripped,
    }
