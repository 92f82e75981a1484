import numpy as np

MEMORY = {"average": 0.0}
SMOOTHING = 0.3


def reward(s, prev, mem):
    remaining = s.reach + s.carry
    average = np.where(s.step == 1, prev.reach + prev.carry, mem.average)
    improving = remaining < average - 0.035
    mem.average = average + SMOOTHING * (remaining - average)
    return {
        "improving": np.where(improving, 0.3, -0.05),
        "placed": 4.0 * s.placed,
        "failure": -2.0 * (s.broken | s.tripped),
    }
