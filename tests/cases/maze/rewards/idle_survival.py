import numpy as np

SURVIVAL = 0.3


def reward(s, prev):
    """Safety first: every step out of the lava counts."""
    return {
        "survival": np.where(s.in_lava, -5.0, SURVIVAL),
        "key": 0.5 * (s.has_key - prev.has_key),
        "exit": 2.0 * s.success,
    }
