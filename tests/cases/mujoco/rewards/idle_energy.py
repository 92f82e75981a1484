import numpy as np

ENERGY = 0.5


def reward(s, prev):
    # Reward an efficient gait: 1 with no torque, 0 with every motor at its limit.
    efficiency = 1.0 - np.mean(s.action**2, axis=-1)
    fell = np.abs(s.pitch) > 0.8
    return {
        "distance": s.x - prev.x,
        "efficiency": ENERGY * efficiency,
        "reached": 3.0 * s.success,
        "fell": -3.0 * fell,
    }
