import numpy as np


def reward(s, prev):
    bank_clearance = np.clip((15.0 - np.abs(s.y)) / 8.0, 0.0, 1.0)
    return {
        "progress": 0.05 * (prev.distance - s.distance),
        "clearance": 0.15 * bank_clearance,
        "smooth_ride": 0.2 * np.exp(-2.0 * s.speed**2),
        "docking": 10.0 * s.moored,
        "grounding": -10.0 * s.aground,
    }
