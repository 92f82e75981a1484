import numpy as np

MEMORY = {"steady": 0.0}


def reward(s, prev, mem):
    on_final = (s.distance < 14.0) & (s.speed < 1.2)
    mem.steady = np.where(on_final, mem.steady + 1.0, 0.0)
    return {
        "closing": 0.15 * (prev.distance - s.distance),
        "controlled_approach": 0.1 * np.minimum(mem.steady, 5.0),
        "steering": -0.01 * (s.action != prev.action),
        "moored": 15.0 * s.moored,
        "aground": -5.0 * s.aground,
    }
