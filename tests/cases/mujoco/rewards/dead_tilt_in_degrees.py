import numpy as np

SAFE_TILT = 25.0  # degrees


def reward(s, prev):
    excess = np.clip(np.abs(s.pitch) - SAFE_TILT, 0.0, None)
    return {
        "forward": s.x - prev.x,
        "over_tilt": -0.1 * excess,
        "finish": 5.0 * s.success,
        "tipped": -2.0 * (s.terminated & ~s.success),
    }
