import numpy as np

MEMORY = {"furthest": 0.0}


def reward(s, prev, mem):
    gained = np.clip(s.x - mem.furthest, 0.0, None)
    mem.furthest = mem.furthest + gained
    lean = np.maximum(np.abs(s.pitch) - 0.4, 0.0)
    return {
        "new_ground": 10.0 * gained,
        "lean": -1.0 * lean,
        "crossed": 20.0 * s.success,
        "fell": -15.0 * (np.abs(s.pitch) > 0.8),
    }
