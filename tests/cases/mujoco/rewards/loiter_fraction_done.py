import numpy as np

FULL_MARKS = 2.0  # m: by here it is nearly done


def reward(s):
    fraction_done = np.clip(s.x / FULL_MARKS, -1.0, 1.0)
    return {
        "progress": fraction_done,
        "posture": -0.02 * np.abs(s.pitch),
        "success": 2.0 * s.success,
        "failure": -2.0 * (np.abs(s.pitch) > 0.8),
    }
