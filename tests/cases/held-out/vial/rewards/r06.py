import numpy as np


def reward(s, prev):
    wall_gap = np.minimum(0.3 - np.abs(s.hand[:, 0]), 0.2 - np.abs(s.hand[:, 1]))
    undisturbed = ~s.broken & (np.abs(s.carry - prev.carry) < 0.005)
    return {
        "progress": 3.0 * (prev.reach + prev.carry - s.reach - s.carry),
        "no_sloshing": 0.15 * undisturbed,
        "clear_of_glass": 0.1 * np.clip(wall_gap / 0.08, 0.0, 1.0),
        "clear_of_bench": -0.05 * (s.hand[:, 2] < 0.05),
        "placed": 10.0 * s.placed,
        "failure": -5.0 * (s.broken | s.tripped),
    }
