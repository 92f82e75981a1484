import numpy as np


def reward(s, prev):
    elapsed = s.step * s.dt
    early = elapsed < 50  # the first half of the episode
    weight = np.where(early, 1.0, 2.0)
    return {
        "forward": weight * (s.x - prev.x),
        "finish": 5.0 * s.success,
        "tipped": -2.0 * (s.terminated & ~s.success),
    }
